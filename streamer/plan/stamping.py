"""Giving a batch's rows their orders, as far as the table's position has a part in those."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest

import polars as pl

from streamer.core.changes import (
    ON_ARRIVAL,
    ORIGIN,
    ChangeBatch,
    Fault,
    Rejections,
)
from streamer.core.errors import PipelineError, SettingsChanged
from streamer.core.position import Position
from streamer.core.position_parts import Ordering
from streamer.plan.fit_parts import Fitted
from streamer.plan.order import eras
from streamer.plan.standing import Standing
from streamer.types.columns import Column
from streamer.types.sortable import kind_of
from streamer.types.widening import describe


def stamped(
    table: Standing, fitted: Fitted, decoded: ChangeBatch
) -> tuple[pl.DataFrame, Position, Rejections]:
    ordering, newest = table.position.ordering, table.newest
    if not (stamper := table.strategy.stamper):
        return fitted.frame, table.position, Rejections()
    columns = [fitted.columns.get(table.rules.of(name)) for name in table.source.order_columns]
    if ordering is None or ordering.by != stamper.by:
        began = table.position.sequence if table.columns is not None else 0
        ordering = (ordering or Ordering(by=())).replace(by=stamper.by, unordered_in=began)
    if columns and all(columns):
        ordering = ordering.replace(kinds=_kinds(filter(None, columns), ordering.kinds))
    for name in fitted.ignored:
        if table.rules.identity(name) in map(table.rules.of, table.source.order_columns):
            raise PipelineError(
                f"The order column {name!r} is not in the table. `schema_evolution: update` adds it."
            )
    meta = decoded.metadata_for(fitted.frame) if stamper.metadata else pl.DataFrame()
    frame, rejected = stamper.stamp(
        fitted.frame, meta, decoded, [each.name if each else None for each in columns]
    )
    if table.replay and table.replay.alone:
        reason = "it has no order of its own, and the records after it cannot be applied again"
        rejected.add(frame[ORIGIN].filter(frame[ON_ARRIVAL]), Fault.BAD_EVENT, reason)
    if stamper.by == "source" and not rejected:
        by_topic = table.source.combines_topics
        frame, ordering, newest = eras.placed(frame, meta, ordering, newest, by_topic=by_topic)
    return frame, table.position.replace(ordering=ordering, newest=newest), rejected


def _kinds(columns: Iterable[Column], stored: Sequence[str]) -> tuple[str, ...]:
    kinds = []
    for column, before in zip_longest(columns, stored):
        if column.dtype.is_nested():
            raise PipelineError(
                f"The order column {column.name!r} is a {describe(column.dtype)}, which has no order. "
                "Choose another in `merge.order_by`."
            )
        kinds.append(kind_of(column.dtype))
        if before not in (None, kinds[-1]):
            raise SettingsChanged(
                f"The order column {column.name!r} was compared as {before}, and is now {kinds[-1]}. "
                "Give its type in `columns`, or to forget the deletes that were remembered so far,"
            )
    return tuple(kinds)
