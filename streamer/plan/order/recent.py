"""Telling, without reading the table, that nearly all changes are the newest for their key.

One that is beyond all before it is. Partitions are read unevenly, so many are not; those are held
against the orders of the last few batches.
"""

from collections import deque
from collections.abc import Sequence
from typing import cast

import polars as pl

from streamer.core.changes import ORDER, RESERVED_PREFIX, TIME
from streamer.core.position_parts import Newest

_KEPT_ROWS, _KEPT_BATCHES = 200_000, 64
_STORED = f"{RESERVED_PREFIX}stored"


def beyond(newest: Newest, changes: pl.DataFrame) -> Newest:
    """`changes` have their keys, their `ORDER` and, in a history, their `TIME` as `sortable` writes it."""
    order, time = (cast(str | None, changes[name].max()) if name in changes else "" for name in (ORDER, TIME))
    return newest.replace(order=max(newest.order, order or ""), time=max(newest.time, time or ""))


class Recent:
    """It must be told of every commit after the position that it began with."""

    def __init__(self, newest: Newest) -> None:
        # No change that is missing from the batches is beyond this.
        self._floor = newest
        self._batches: deque[tuple[pl.DataFrame, Newest]] = deque()

    def add(self, changes: pl.DataFrame) -> None:
        if not changes.height:
            return
        self._batches.append((changes, beyond(Newest(), changes)))
        room = max(_KEPT_ROWS, changes.height)
        while (
            len(self._batches) > _KEPT_BATCHES
            or sum(batch.height for batch, _ in self._batches) - self._batches[0][0].height > room
        ):
            self._floor = beyond(self._floor, self._batches.popleft()[0])

    def doubtful(self, changes: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
        """The keys that may have had a change at or after one of these."""
        found = [changes.filter(pl.col(ORDER).is_null() | _within(self._floor, changes)).select(keys)]
        for batch, newest in self._batches:
            if not (early := changes.filter(_within(newest, changes))).height:
                continue
            if batch.schema != early.schema:
                found.append(early.select(keys))
                continue
            overtakes = pl.col(ORDER) >= pl.lit(early[ORDER].min())
            is_later = pl.col(ORDER + _STORED) >= pl.col(ORDER)
            if TIME in changes:
                overtakes |= pl.col(TIME) > pl.lit(early[TIME].min())
                is_later |= pl.col(TIME + _STORED) > pl.col(TIME)
            pairs = early.join(batch.filter(overtakes), keys, suffix=_STORED, nulls_equal=True)
            found.append(pairs.filter(is_later).select(keys))
        return pl.concat(found).unique()


def _within(newest: Newest, changes: pl.DataFrame) -> pl.Expr:
    is_older = pl.col(ORDER) <= newest.order
    return is_older | (pl.col(TIME) < newest.time) if TIME in changes else is_older
