"""What a batch tells of a resync that is under way."""

import polars as pl

from streamer.core.changes import ChangeBatch, stacked
from streamer.core.position_parts import Resync

METADATA = {"topic", "source.snapshot"}
_ENDS = ("last", "last_in_data_collection")


def advanced(resync: Resync, decoded: ChangeBatch, bad_records: int) -> Resync:
    resync = resync.replace(bad_records=resync.bad_records + bad_records)
    found = stacked(decoded.metadata)
    if not METADATA.issubset(found.columns):
        return resync
    topics = found.filter(pl.col("source.snapshot").cast(pl.String).is_in(_ENDS))["topic"].drop_nulls()
    return resync.replace(ended=tuple(sorted({*resync.ended, *topics})))
