"""Where a source's positions mislead: they may start again, and a snapshot's may hide a later commit."""

from datetime import UTC, datetime, timedelta
from typing import cast

import polars as pl

from streamer.core.changes import ORDER, ORIGIN, RESERVED_PREFIX, TIME
from streamer.core.errors import PositionsFellBack
from streamer.core.position_parts import Ordering, Snapshot
from streamer.types.sortable import SEPARATOR, sortable

_CLOCK = pl.col(TIME).dt.epoch("us")
_IS_SNAPSHOT, _TAKEN, _BEFORE, _ABOVE = (
    f"{RESERVED_PREFIX}{name}" for name in ("is_snapshot", "taken", "before", "above")
)


def placed(
    frame: pl.DataFrame, meta: pl.DataFrame, ordering: Ordering, newest: str
) -> tuple[pl.DataFrame, Ordering]:
    """`frame` with its positions turned into orders, and what later batches must know of it."""
    order = frame[ORDER]
    for start in sorted(map(int, ordering.eras)):
        if start:
            is_within = (frame[TIME].dt.epoch("ms") >= start).fill_null(start == _last_era(ordering))
            order = (_prefix(start) + frame[ORDER]).zip_with(is_within, order)
    is_snapshot = meta.get_column("snapshot", default=order.is_null()).cast(pl.Boolean).fill_null(False)
    events = frame.select(ORIGIN, TIME).with_columns(order.alias(ORDER), is_snapshot.alias(_IS_SNAPSHOT))
    snapshots = _snapshots(events, ordering)
    if snapshots.height and "follows_no_commit" in meta.columns:
        events = _after_their_snapshots(events, snapshots, meta["follows_no_commit"])
        _, top, taken, before = snapshots.row(-1)
        ordering = ordering.replace(snapshot=Snapshot(order=top, clock=taken, before=before))
    return frame.with_columns(events[ORDER]), _with_clock(ordering, events, newest)


def check_era(frame: pl.DataFrame, late: pl.Series, ordering: Ordering | None, newest: str) -> None:
    """Raise if a late event was made after the one with the highest position. A repeat never is."""
    eras = ordering.eras if ordering else {}
    starts = sorted({0, *map(int, eras)})
    events = frame.select(ORDER, _CLOCK, late.alias(_ABOVE)).drop_nulls()
    for start, end in zip(starts, [*starts[1:], None], strict=True):
        own = events.filter(pl.col(TIME) >= start * 1000, pl.col(TIME) < end * 1000 if end else True)
        orders = pl.concat([pl.Series([newest]), own[ORDER]]).rank("dense")
        is_highest = (orders == orders.cum_max())[1:]
        known = eras.get(str(start), 0)
        clocks = (own[TIME] * is_highest).cum_max().clip(known)
        fallen = (own[_ABOVE] & (own[TIME] > clocks) & (clocks > 0)).arg_true()
        if len(fallen):
            first = cast(int, own[TIME].filter(~is_highest & (own[TIME] > clocks[fallen[0]])).min())
            moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=first)
            raise PositionsFellBack(moment.isoformat(timespec="milliseconds").replace("+00:00", "Z"))


def _last_era(ordering: Ordering) -> int:
    return max(map(int, ordering.eras), default=0)


def _prefix(start: int) -> str:
    """It sorts after every position of the first era, which has none."""
    return f"~{sortable(pl.Series([start])).item()}{SEPARATOR}"


def _snapshots(events: pl.DataFrame, ordering: Ordering) -> pl.DataFrame:
    """Each that was the highest when its first row came, with its time and that of the event before it."""
    schema = {ORIGIN: pl.Int64, ORDER: pl.String, _TAKEN: pl.Int64, _BEFORE: pl.Int64}
    last = ordering.snapshot
    stored = pl.DataFrame([(-1, last.order, last.clock, last.before)] if last else [], schema, orient="row")
    if not events[_IS_SNAPSHOT].any():
        return stored
    streamed = pl.when(~pl.col(_IS_SNAPSHOT)).then(_CLOCK).fill_null(0).cum_max()
    before = streamed.clip(max(ordering.eras.values(), default=0))
    own = events.with_columns(_CLOCK.fill_null(0).alias(_TAKEN), before.alias(_BEFORE))
    firsts = own.filter(_IS_SNAPSHOT, pl.col(ORDER).is_not_null()).select(list(schema))
    firsts = pl.concat([stored, firsts]).filter(pl.col(ORDER).is_first_distinct())
    return firsts.filter(pl.col(ORDER).rank() == pl.col(ORDER).rank().cum_max())


def _after_their_snapshots(
    events: pl.DataFrame, snapshots: pl.DataFrame, are_first: pl.Series
) -> pl.DataFrame:
    """A transaction that was open when a snapshot was taken has lower positions, yet is newer.

    Postgres's first after a snapshot names no earlier commit. Others show by their time.
    """
    below = ((events[ORDER] < snapshots[ORDER][-1]) & ~events[_IS_SNAPSHOT]).arg_true()
    if not len(below):
        return events
    found = events[below].join_asof(snapshots.rename({ORDER: _ABOVE}), on=ORIGIN)
    is_first = are_first.gather(below)
    is_newer = (pl.col(_TAKEN) < _CLOCK) | (is_first & (pl.col(_BEFORE) < _CLOCK))
    raised = pl.concat_str(_ABOVE, ORDER, separator=SEPARATOR)
    orders = found.select(pl.when(is_newer, pl.col(ORDER) < pl.col(_ABOVE)).then(raised).otherwise(ORDER))
    return events.with_columns(events[ORDER].scatter(below, orders.to_series()))


def _with_clock(ordering: Ordering, events: pl.DataFrame, newest: str) -> Ordering:
    highest = [ordering.snapshot.order] if ordering.snapshot else []
    if (top := cast(str | None, events[ORDER].max())) is not None and top >= newest:
        highest.append(top)
    if not highest:
        return ordering
    eras, is_highest = dict(ordering.eras), pl.any_horizontal(pl.col(ORDER) == order for order in highest)
    if (clock := events.select(_CLOCK.filter(is_highest).max()).item()) is not None:
        era = str(max((start for start in map(int, eras) if start * 1000 <= clock), default=0))
        eras[era] = max(eras.get(era, 0), clock)
    return ordering.replace(eras=eras)
