"""A merge with deletion vectors: old rows are marked, not rewritten, so cost follows the batch."""

from collections.abc import Sequence

from deltalake import CommitProperties

from streamer.sinks.delta.direct import DirectTable
from streamer.sinks.lake.merge import RowChanges
from streamer.sinks.lake.positions import bitmap_of


def commit(
    table: DirectTable, changes: RowChanges[str], keys: Sequence[str], properties: CommitProperties
) -> None:
    live = table.log.live
    bitmaps = {
        path: table.deleted_rows(live[path]) | bitmap_of(rows) for path, rows in changes.removed.items()
    }
    written, full_size = [], table.full_size
    for partition, rows in table.data.partitioned(changes.added):
        start = 0
        for add in table.data.write_files([table.data.for_storing(rows)], partition, full_size):
            count = table.statistics(add)["numRecords"]
            if keys:
                table.keys.learn(add["path"], rows.slice(start, count).select(keys))
            written.append(add)
            start += count
    added = [*table.with_deleted_rows(bitmaps), *written]
    table.log.commit("MERGE", {}, [live[path] for path in bitmaps], added, properties)
