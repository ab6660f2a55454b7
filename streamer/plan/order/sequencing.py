"""One batch against its table's past: which changes are late, and what must be remembered of the others."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from streamer.core.changes import ON_ARRIVAL, OP, ORDER, ORIGIN, TIME, Op
from streamer.core.position_parts import Newest
from streamer.plan.order.late import DELETES, LATE, Neighbours, awaiting_tombstones, judged, without_echoes
from streamer.plan.order.past import Past
from streamer.plan.order.recent import Recent, beyond
from streamer.types.sortable import sortable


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
    changes = without_echoes(arrived, keys, tombstones, newest.late_deletes)
    marks = changes.select(*keys, ORDER)
    if past.current_flag:
        marks = marks.with_columns(sortable(changes[TIME]))
    doubtful = recent.doubtful(marks, keys)
    if changes[OP].has_nulls():
        doubtful = changes.select(keys).unique()
    elif past.truncates:
        emptied = changes.filter(pl.col(ORDER) <= max(truncate.order for truncate in past.truncates))
        doubtful = pl.concat([doubtful, emptied.select(keys)]).unique()

    pairs = Neighbours(changes, keys)
    changes = judged(changes, keys, past.newest(doubtful), pairs)
    waiting = newest.late_deletes
    if waiting or changes[LATE].any():
        # An echo is gone from the changes, but it still ends the wait.
        is_last = pl.Series(pairs.is_last)
        echoed = arrived.join(changes, ORIGIN, "anti") if arrived.height > changes.height else arrived.clear()
        seen = pl.concat([changes, echoed.with_columns(pl.lit(False).alias(LATE))])
        is_last = pl.concat([is_last, pl.repeat(False, echoed.height, eager=True)])
        waiting = awaiting_tombstones(waiting, seen, keys, is_last, tombstones)
    if changes[LATE].any():
        last_deletes = changes.filter(~pl.col(LATE)).filter(DELETES, pl.struct(keys).is_last_distinct())
    else:
        last_deletes = changes.filter(pl.Series(pairs.is_last) & changes.select(DELETES).to_series())
    marks = marks.with_columns(changes[ORDER])
    whole = changes
    if old_keys.height:
        whole = _with_old_keys(changes, old_keys)
    return Sequenced(
        whole,
        past,
        doubtful,
        last_deletes,
        marks,
        beyond(newest, marks).replace(late_deletes=waiting),
        bool(changes[ON_ARRIVAL].any()),
    )


def _with_old_keys(changes: pl.DataFrame, old_keys: pl.DataFrame) -> pl.DataFrame:
    """A late move takes nothing from its old key, which may hold another row by now."""
    on_time = changes.filter(~pl.col(LATE), ~DELETES)
    old_keys = old_keys.join(on_time, ORIGIN, "semi").with_columns(pl.lit(False).alias(LATE))
    return pl.concat([old_keys, changes]).sort(ORIGIN, maintain_order=True)
