"""Finding the rows of a Delta table that a merge changes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from streamer.plan.spec import Write
from streamer.sinks.delta.direct import DirectTable
from streamer.sinks.lake.file_keys import Matches
from streamer.sinks.lake.key_index import integer_ranges
from streamer.sinks.lake.merge import RowChanges, merge_by_position
from streamer.sinks.lake.positions import live_matches
from streamer.storage.delta.log import Add

# Writers cut a long text's bounds, and may change their ends, but not this early.
_SURE_CHARACTERS = 16


def row_changes(table: DirectTable, write: Write) -> RowChanges[str]:
    live = table.log.live
    return merge_by_position(
        write,
        table.data.types,
        _live_matches(table, write.rows.select(write.keys), write.matched_flags),
        lambda path, names, positions: table.data.read_rows(live[path], names, positions),
    )


def rows_with(
    table: DirectTable, columns: Sequence[str], keys: pl.DataFrame, flags: Mapping[str, bool]
) -> Iterator[pl.DataFrame]:
    for path, (positions, _) in _live_matches(table, keys, flags):
        if len(positions):
            yield table.data.read_rows(table.log.live[path], columns, positions)


def _live_matches(
    table: DirectTable, keys: pl.DataFrame, flags: Mapping[str, bool]
) -> Iterator[tuple[str, Matches]]:
    live, ranges = table.log.live, integer_ranges(keys) | _text_ranges(keys)
    wanted = {name: str(value).lower() for name, value in flags.items()}
    paths = [
        path
        for path, add in live.items()
        if all(add["partitionValues"].get(name, value) == value for name, value in wanted.items())
        and (not ranges or _may_hold(table, add, ranges))
    ]
    found = table.keys.find(paths, keys, lambda path: table.data.read(live[path], keys.columns))
    return ((path, live_matches(matches, table.deleted_rows(live[path]))) for path, matches in found.items())


def _text_ranges(keys: pl.DataFrame) -> dict[str, tuple[Any, Any]]:
    texts = (key for key in keys.iter_columns() if key.dtype == pl.String and not key.has_nulls())
    return {key.name: (key.min(), key.max()) for key in texts if len(key)}


def _may_hold(table: DirectTable, add: Add, ranges: dict[str, tuple[Any, Any]]) -> bool:
    statistics = table.statistics(add)
    lows, highs = statistics.get("minValues") or {}, statistics.get("maxValues") or {}
    for name, (low, high) in ranges.items():
        first, last = lows.get(name), highs.get(name)
        if (value := add["partitionValues"].get(name)) and (isinstance(low, str) or value.isdecimal()):
            first = last = type(low)(value)
        if first is not None and last is not None and not _overlap(first, last, low, high):
            return False
    return True


def _overlap(first: Any, last: Any, low: Any, high: Any) -> bool:
    """Whether a file's bounds allow a value from `low` to `high`."""
    if not isinstance(low, str):
        return bool(first <= high and low <= last)
    # Writers agree on the order of ASCII, and on how it is escaped.
    first, last = first[:_SURE_CHARACTERS], last[:_SURE_CHARACTERS]
    return not (first + last).isascii() or bool(first <= high and low[: len(last)] <= last)
