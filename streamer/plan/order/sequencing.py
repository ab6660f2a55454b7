"""One batch against its table's past: which changes are late, and what must be remembered of the others."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from streamer.core.changes import ON_ARRIVAL, OP, ORDER, ORIGIN, TIME, Op
from streamer.core.position_parts import Newest
from streamer.plan.order.late import DELETES, LATE, Neighbours, awaiting_tombstones, judged, without_echoes
from streamer.plan.order.past import GONE, Past
from streamer.plan.order.recent import Recent, beyond
from streamer.types.sortable import key_texts, sortable


@dataclass(frozen=True)
class Sequenced:
    # The changes in arrival order, each with its `ORDER`, and whether it is `LATE`.
    frame: pl.DataFrame
    past: Past
    # The keys whose past may bear on them, beyond their present row.
    doubtful: pl.DataFrame
    # Those of the changes that leave their row deleted.
    last_deletes: pl.DataFrame
    # For `Recent.add`, once they are committed.
    marks: pl.DataFrame
    newest: Newest
    # Whether any took effect where it arrived, for want of an order.
    has_unordered: bool


def sequence(
    frame: pl.DataFrame, past: Past, recent: Recent, newest: Newest, tombstones: Sequence[int]
) -> Sequenced:
    keys, is_old_key = past.keys, frame[OP].eq_missing(Op.MOVED_FROM.value)
    old_keys, arrived = frame.filter(is_old_key), frame.filter(~is_old_key) if is_old_key.any() else frame
    changes = without_echoes(arrived, keys, tombstones, pl.Series(newest.late_deletes, dtype=pl.String))
    doubtful = _doubtful(changes, past, recent)
    stored = past.newest(doubtful)
    if stored[GONE].any():
        changes = without_echoes(changes, keys, tombstones, key_texts(stored.filter(GONE).select(keys)))

    pairs = Neighbours(changes, keys)
    changes = judged(changes, keys, stored, pairs)
    last = changes.filter(pl.Series(pairs.is_last) & changes.select(DELETES).to_series())
    waiting = awaiting_tombstones(newest.late_deletes, arrived.select(keys), last.filter(LATE), tombstones)
    if changes[LATE].any():
        last = changes.filter(~pl.col(LATE)).filter(DELETES, pl.struct(keys).is_last_distinct())
    marks = _marks(changes, past)
    return Sequenced(
        _with_old_keys(changes, old_keys) if old_keys.height else changes,
        past,
        doubtful,
        last,
        marks,
        beyond(newest, marks).replace(late_deletes=waiting),
        bool(changes[ON_ARRIVAL].any()),
    )


def _marks(changes: pl.DataFrame, past: Past) -> pl.DataFrame:
    return changes.select(*past.keys, ORDER, *([sortable(changes[TIME])] if past.current_flag else []))


def _doubtful(changes: pl.DataFrame, past: Past, recent: Recent) -> pl.DataFrame:
    if changes[OP].has_nulls():
        # A backfill's row loses to a delete of any order.
        return changes.select(past.keys).unique()
    doubtful = recent.doubtful(_marks(changes, past), past.keys)
    if not past.truncates:
        return doubtful
    emptied = changes.filter(pl.col(ORDER) <= max(truncate.order for truncate in past.truncates))
    return pl.concat([doubtful, emptied.select(past.keys)]).unique()


def _with_old_keys(changes: pl.DataFrame, old_keys: pl.DataFrame) -> pl.DataFrame:
    """A late move takes nothing from its old key, which may hold another row by now."""
    on_time = changes.filter(~pl.col(LATE), ~DELETES)
    old_keys = old_keys.join(on_time, ORIGIN, "semi").with_columns(pl.lit(False).alias(LATE))
    return pl.concat([old_keys, changes]).sort(ORIGIN, maintain_order=True)
