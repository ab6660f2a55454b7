"""The planner's step for a table whose changes have an order."""

from dataclasses import dataclass

import polars as pl

from streamer.core.changes import ON_ARRIVAL, OP, ORDER, ORIGIN, TIME, ChangeBatch
from streamer.core.position import Position, now_ms
from streamer.core.position_parts import Ordering, Truncate
from streamer.plan.order import eras
from streamer.plan.order.late import DELETES, LATE
from streamer.plan.order.notes import Kind, Recall, notes_of
from streamer.plan.order.past import ORDER_COLUMN, Past
from streamer.plan.order.recent import Recent, beyond
from streamer.plan.order.sequencing import Sequenced, sequence
from streamer.plan.standing import Admitted, Standing
from streamer.types.casts import cast_exact
from streamer.types.sortable import key_texts, sortable

# They are stored with every commit.
_MOST_TRUNCATES = 20


@dataclass(frozen=True)
class Ordered:
    # What the strategy is to apply.
    frame: pl.DataFrame
    position: Position
    # None: the batch has no change to a row.
    sequenced: Sequenced | None = None
    late: int = 0
    # What to remember, unless the strategy says otherwise.
    notes: tuple[pl.DataFrame, ...] = ()
    # The origins of the truncates that the position remembers.
    truncates: tuple[int, ...] = ()


def put_in_order(
    table: Standing, admitted: Admitted, decoded: ChangeBatch, recent: Recent, recall: Recall
) -> Ordered:
    frame, position, is_history = admitted.frame, admitted.position, bool(table.strategy.current_flag)
    if table.strategy.order_by is None or not (ordering := position.ordering):
        return Ordered(frame, position)
    expired = now_ms() - table.source.merge.remember_deletes * 1000
    remembered = [truncate for truncate in ordering.truncates if truncate.at > expired]
    emptied = tuple(admitted.truncates[ORIGIN]) if admitted.truncates.height else ()
    newest, sequenced, late, notes = position.newest or table.newest, None, 0, tuple[pl.DataFrame, ...]()
    if frame.height and admitted.keys:
        past = _past(table, admitted, recall, remembered)
        sequenced = sequence(frame, past, recent, newest, decoded.tombstones)
        frame, newest = _without_earlier(sequenced.frame, table, past), sequenced.newest
        is_record = ~pl.col(ORIGIN).is_in(emptied)
        if frame[LATE].any():
            late = frame.filter(LATE, is_record)[ORIGIN].n_unique()
            if ordering.by == "source" and not table.replay:
                _check_era(table, frame, decoded)
        if sequenced.has_unordered and ordering.by:
            ordering = ordering.replace(unordered_in=position.sequence + 1)
        deletes = frame.filter(DELETES) if is_history else sequenced.last_deletes.drop(TIME, strict=False)
        notes = (notes_of(deletes.filter(is_record), admitted.keys, Kind.DELETED),)
        if not is_history:
            frame = frame.filter(~pl.col(LATE)) if frame[LATE].any() else frame
            frame = frame.drop(LATE, ON_ARRIVAL, TIME, strict=False)
    if emptied:
        own = admitted.truncates
        newest = beyond(newest, own.select(ORDER, *([sortable(own[TIME])] if is_history else [])))
        remembered = _with_truncates(remembered, own, admitted.scope)
    ordering = ordering.replace(truncates=tuple(remembered))
    return Ordered(frame, position.replace(ordering=ordering, newest=newest), sequenced, late, notes, emptied)


def order_columns(table: Standing) -> tuple[list[str], bool]:
    """The table's columns that hold its rows' orders, and whether they are the source's own."""
    are_columns = ORDER_COLUMN not in table.strategy.own_columns
    names = table.source.order_columns if are_columns else [ORDER_COLUMN]
    return [table.column_named(name) or table.rules.stored_name(name) for name in names], are_columns


def _past(table: Standing, admitted: Admitted, recall: Recall, truncates: list[Truncate]) -> Past:
    names, are_columns = order_columns(table)
    current, deleted, redone = table.strategy.current_flag, table.source.merge.soft_delete, None
    if replay := table.replay:
        later = admitted.frame.filter(~pl.col(ORIGIN).is_in([*replay.letters, *replay.earlier]))
        redone = later.select(*admitted.keys, ORDER).drop_nulls(ORDER)
    return Past(
        admitted.keys,
        admitted.all_versions,
        names,
        are_columns,
        current and (table.column_named(current) or current),
        deleted and table.column_named(deleted),
        recall,
        truncates,
        admitted.scope,
        redone,
    )


def _without_earlier(frame: pl.DataFrame, table: Standing, past: Past) -> pl.DataFrame:
    """A history makes all its versions of one order again, so it keeps the records that are among those."""
    if not (table.replay and table.replay.earlier and past.redone is not None):
        return frame
    stays = ~frame[ORIGIN].is_in(list(table.replay.earlier))
    if past.current_flag:
        tied = frame.join(past.redone, past.redone.columns, "semi", nulls_equal=True)
        stays |= frame[ORIGIN].is_in(tied[ORIGIN].implode())
    return frame.filter(stays)


def _check_era(table: Standing, frame: pl.DataFrame, decoded: ChangeBatch) -> None:
    events, by_topic = (
        frame.filter(~pl.col(ON_ARRIVAL), pl.col(OP).is_not_null()),
        table.source.combines_topics,
    )
    meta = decoded.metadata_for(events) if by_topic else pl.DataFrame()
    ordering = table.position.ordering or Ordering(by="source")
    eras.check_era(events, meta, ordering, table.newest, by_topic=by_topic)


def _with_truncates(known: list[Truncate], frame: pl.DataFrame, scope: tuple[str, ...]) -> list[Truncate]:
    scopes = key_texts(frame.select(scope)) if scope else [""] * frame.height
    times = cast_exact(frame[TIME], pl.String())
    new = [
        Truncate(order=order, time=time, at=now_ms(), scope=text)
        for order, time, text in zip(frame[ORDER], times, scopes, strict=True)
    ]
    distinct = {(truncate.order, truncate.scope): truncate for truncate in [*new, *known]}
    return [distinct[key] for key in sorted(distinct)][-_MOST_TRUNCATES:]
