"""Reading a table for its highest order, when `order_by` is switched on or the position has shed it."""

import polars as pl

from streamer.core.changes import ORDER, TIME
from streamer.core.position_parts import Newest
from streamer.pipeline.memory import Memory
from streamer.plan.in_order import order_columns
from streamer.plan.order.notes import times_of
from streamer.plan.order.past import BASE_ORDER, stored_orders
from streamer.plan.order.recent import beyond
from streamer.plan.standing import Standing
from streamer.plan.strategies.history import VALID_FROM, VALID_TO
from streamer.sinks.base import Sink
from streamer.storage.parquet import in_row_groups
from streamer.types.sortable import sortable


def find_newest(table: Standing, sink: Sink, memory: Memory) -> Newest:
    (names, are_columns), position = order_columns(table), table.position
    types = {column.name: column.dtype for column in table.columns or ()}
    times = [table.column_named(name) for name in (VALID_FROM, VALID_TO) if table.strategy.current_flag]
    stored_times = [name for name in times if name]
    truncates = position.ordering.truncates if position.ordering else ()
    newest = Newest(order=max((truncate.order for truncate in truncates), default=""))
    frames = sink.read([*names, *stored_times]) if types.keys() >= set(names) else ()
    for rows in map(pl.concat, in_row_groups(frames, pl.DataFrame.estimated_size)):
        highest = rows.select(names)
        # NaN would come first, and is no order.
        if not any(dtype.is_float() for dtype in highest.dtypes):
            highest = highest.drop_nulls().top_k(1, by=names)
        orders = stored_orders(highest, are_columns=are_columns).to_frame()
        newest = beyond(newest, orders.select(BASE_ORDER))
        for name in stored_times:
            newest = beyond(newest, sortable(rows[name].top_k(1)).to_frame(TIME))
    for notes in memory.remembered(position.memory) if position.memory else ():
        newest = beyond(newest, notes.select(ORDER).select(BASE_ORDER))
        for name in stored_times[:1]:
            newest = beyond(newest, sortable(times_of(notes, types[name])).to_frame(TIME))
    # Of combined topics' logs, the table's rows do not tell which is whose.
    return newest.replace(positions={"": newest.order}) if table.strategy.order_by == "source" else newest
