"""Where a source's positions mislead: they may start again, and a snapshot's may hide a later commit.

Combined topics may come from several databases, so each topic has a `Log` of its own.
"""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import cast

import polars as pl

from streamer.core.changes import ORDER, ORIGIN, RESERVED_PREFIX, TIME
from streamer.core.errors import PositionsFellBack
from streamer.core.position_parts import Log, Newest, Ordering, Snapshot
from streamer.plan.order.late import LATE
from streamer.types.sortable import SEPARATOR, sortable

_CLOCK = pl.col(TIME).dt.epoch("us")
_IS_SNAPSHOT, _IS_FIRST, _TAKEN, _BEFORE, _ROW = (
    f"{RESERVED_PREFIX}{name}" for name in ("is_snapshot", "is_first", "taken", "before", "row")
)
# They are stored with every commit.
_MOST_SNAPSHOTS = 3


def placed(
    frame: pl.DataFrame, meta: pl.DataFrame, ordering: Ordering, newest: Newest, *, by_topic: bool
) -> tuple[pl.DataFrame, Ordering, Newest]:
    """`frame` with its positions turned into orders, and what later batches must know of it."""
    order = frame[ORDER]
    for start in ordering.eras:
        is_within = (frame[TIME].dt.epoch("ms") >= start).fill_null(True)
        order = (_prefix(start) + frame[ORDER]).zip_with(is_within, order)
    flags = {_IS_SNAPSHOT: "snapshot", _IS_FIRST: "follows_no_commit"}
    events = frame.select(ORIGIN, TIME).with_columns(
        order.alias(ORDER),
        **{own: meta[name].fill_null(False) if name in meta else False for own, name in flags.items()},
    )
    logs, highest = dict(ordering.logs), dict(newest.positions)
    for topic, own in _by_topic(events, meta, by_topic=by_topic):
        log = logs.get(topic, Log())
        if (snapshots := _snapshots(own, log)).height:
            own = _after_their_snapshots(own, snapshots)
            latest = snapshots.tail(_MOST_SNAPSHOTS).drop(ORIGIN).rows()
            log = log.replace(snapshots=tuple(Snapshot(order=a, clock=b, before=c) for a, b, c in latest))
            order = order.scatter(own[_ROW], own[ORDER]) if by_topic else own[ORDER]
        top = cast(str | None, own[ORDER].max()) or ""
        logs[topic] = _with_clock(log, own, ordering.eras, top if top >= highest.get(topic, "") else None)
        highest[topic] = max(top, highest.get(topic, ""))
    return (
        frame.with_columns(order.alias(ORDER)),
        ordering.replace(logs=logs),
        newest.replace(positions=highest),
    )


def check_era(
    frame: pl.DataFrame, meta: pl.DataFrame, ordering: Ordering, newest: Newest, *, by_topic: bool
) -> None:
    """Raise if a `LATE` event was made after the one with the highest position. A repeat never is."""
    for topic, events in _by_topic(frame.select(ORDER, _CLOCK, LATE), meta, by_topic=by_topic):
        for start, end in zip([0, *ordering.eras], [*ordering.eras, None], strict=True):
            own = events.filter(pl.col(TIME) >= start * 1000, pl.col(TIME) < end * 1000 if end else True)
            orders = pl.concat([pl.Series([newest.positions.get(topic, "")]), own[ORDER]]).rank("dense")
            is_highest = (orders == orders.cum_max())[1:]
            known = ordering.logs.get(topic, Log()).clocks.get(str(start), 0)
            clocks = (own[TIME] * is_highest).cum_max().clip(known)
            if len(fallen := (own[LATE] & (own[TIME] > clocks) & (clocks > 0)).arg_true()):
                first = cast(int, own[TIME].filter(~is_highest & (own[TIME] > clocks[fallen[0]])).min())
                moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=first)
                raise PositionsFellBack(moment.isoformat(timespec="milliseconds").replace("+00:00", "Z"))


def _by_topic(
    events: pl.DataFrame, meta: pl.DataFrame, *, by_topic: bool
) -> Iterator[tuple[str, pl.DataFrame]]:
    if not (by_topic and "topic" in meta):
        yield "", events
        return
    named = events.with_row_index(_ROW).with_columns(meta["topic"].fill_null(""))
    for (topic,), own in named.partition_by("topic", as_dict=True, include_key=False).items():
        yield str(topic), own


def _prefix(start: int) -> str:
    """It sorts after every position of the first era, which has none."""
    return f"~{sortable(pl.Series([start])).item()}{SEPARATOR}"


def _snapshots(events: pl.DataFrame, log: Log) -> pl.DataFrame:
    """Each that was the highest when its first row came, with its time and that of the event before it."""
    schema = {ORIGIN: pl.Int64, ORDER: pl.String, _TAKEN: pl.Int64, _BEFORE: pl.Int64}
    known = [(-1, each.order, each.clock, each.before) for each in log.snapshots]
    stored = pl.DataFrame(known, schema, orient="row")
    if not events[_IS_SNAPSHOT].any():
        return stored
    streamed = pl.when(~pl.col(_IS_SNAPSHOT)).then(_CLOCK).fill_null(0).cum_max()
    before = streamed.clip(max(log.clocks.values(), default=0))
    own = events.with_columns(_CLOCK.fill_null(0).alias(_TAKEN), before.alias(_BEFORE))
    firsts = own.filter(_IS_SNAPSHOT, pl.col(ORDER).is_not_null()).select(list(schema))
    firsts = pl.concat([stored, firsts]).filter(pl.col(ORDER).is_first_distinct())
    return firsts.filter(pl.col(ORDER).rank() == pl.col(ORDER).rank().cum_max())


def _after_their_snapshots(events: pl.DataFrame, snapshots: pl.DataFrame) -> pl.DataFrame:
    """A transaction that was open when a snapshot was taken has lower positions, yet is newer.

    Postgres's first after a snapshot names no earlier commit. Others show by their time.
    """
    below = ((events[ORDER] < snapshots[ORDER][-1]) & ~events[_IS_SNAPSHOT]).arg_true()
    if not len(below):
        return events
    own = events[below]
    above = snapshots[snapshots[ORDER].search_sorted(own[ORDER], "right")]
    clocks = own[TIME].dt.epoch("us")
    is_newer = (clocks > above[_TAKEN]) | (own[_IS_FIRST] & (clocks > above[_BEFORE]))
    raised = pl.concat_str(above[ORDER], ORDER, separator=SEPARATOR)
    orders = own.select(pl.when(is_newer, pl.col(ORIGIN) > above[ORIGIN]).then(raised).otherwise(ORDER))
    return events.with_columns(events[ORDER].scatter(below, orders.to_series()))


def _with_clock(log: Log, events: pl.DataFrame, eras: Sequence[int], top: str | None) -> Log:
    """`top` is the highest order of `events`, unless an earlier batch had a higher."""
    if not (highest := [*(each.order for each in log.snapshots[-1:]), *filter(None, [top])]):
        return log
    is_highest = pl.any_horizontal(pl.col(ORDER) == order for order in highest)
    if (clock := events.select(_CLOCK.filter(is_highest).max()).item()) is None:
        return log
    era = str(max((start for start in eras if start * 1000 <= clock), default=0))
    return log.replace(clocks=log.clocks | {era: max(log.clocks.get(era, 0), clock)})
