"""What has already happened to some keys: the table's rows, its memory, and its truncates."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from streamer.core.changes import ORDER, RESERVED_PREFIX, TIME
from streamer.core.position_parts import Truncate
from streamer.plan.key_changes import Lookup
from streamer.plan.order.notes import KEY, KIND, Kind, Recall
from streamer.types.sortable import joined, key_texts, sortable

# The column in which a table keeps each row's order, where its own columns do not.
ORDER_COLUMN = "_order"
# In a history's `_order`, it is followed by a number that tells apart changes of one order.
TIE = " "
GONE = f"{RESERVED_PREFIX}gone"
BASE_ORDER = pl.col(ORDER).str.splitn(TIE, 2).struct[0].alias(ORDER)


def stored_orders(rows: pl.DataFrame, *, are_columns: bool) -> pl.Series:
    """From the columns of `order_by`, or from `ORDER_COLUMN`. A row without one loses to any change."""
    orders = joined(map(sortable, rows.iter_columns())) if are_columns else rows.to_series().cast(pl.String)
    return orders.fill_null("").alias(ORDER)


@dataclass(frozen=True)
class Past:
    keys: tuple[str, ...]
    # It gives closed versions and flagged rows too. None: no stored row counts.
    lookup: Lookup | None
    # The table's columns that hold its order.
    order_columns: Sequence[str]
    are_columns: bool
    current_flag: str | None
    deleted_flag: str | None
    recall: Recall
    truncates: Sequence[Truncate]
    # The key columns that tell combined topics' rows apart.
    scope: Sequence[str]
    # The keys and orders of changes that are being made again, and so count as not yet made.
    redone: pl.DataFrame | None

    def newest(self, keys: pl.DataFrame) -> pl.DataFrame:
        """For those of `keys` that have a past: its highest `ORDER`, and whether the row is `GONE`."""
        found = [self.notes(keys).select(*self.keys, ORDER, pl.lit(True).alias(GONE))]
        if self.lookup and keys.height:
            wanted = (*self.order_columns, self.current_flag, self.deleted_flag)
            others = [name for name in wanted if name and name not in self.keys]
            rows = self.lookup(keys, others)
            order = stored_orders(rows.select(self.order_columns), are_columns=self.are_columns)
            is_gone = ~pl.col(self.current_flag) if self.current_flag else pl.lit(False)
            is_gone |= pl.col(self.deleted_flag).eq_missing(True) if self.deleted_flag else False
            found.append(rows.select(*self.keys, order, is_gone.alias(GONE)))
        entries = pl.concat(found)
        if self.current_flag or self.redone is not None:
            entries = self.not_redone(entries).with_columns(BASE_ORDER)
        return entries.group_by(self.keys).agg(pl.max(ORDER), pl.col(GONE).all())

    def notes(self, keys: pl.DataFrame) -> pl.DataFrame:
        """A truncate counts as a delete of each key."""
        named = keys.with_columns(key_texts(keys).alias(KEY))
        found = [named.join(self.recall(named[KEY]), KEY).drop(KEY)]
        for truncate in self.truncates if keys.height else ():
            own = keys.filter(key_texts(keys.select(self.scope)) == truncate.scope) if self.scope else keys
            facts = {KIND: Kind.DELETED.value, ORDER: truncate.order, TIME: truncate.time}
            found.append(own.with_columns(pl.lit(value, pl.String).alias(n) for n, value in facts.items()))
        return pl.concat(found)

    def not_redone(self, entries: pl.DataFrame) -> pl.DataFrame:
        if self.redone is None:
            return entries
        own = [*self.keys, ORDER]
        bases = entries.select(*self.keys, BASE_ORDER).with_row_index(GONE)
        kept = bases.join(self.redone, own, "anti", nulls_equal=True, maintain_order="left")
        return entries[kept[GONE]]
