"""Putting fitted frames together in the order of their records, with as little copying as can be."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamer.core.changes import OP, ORIGIN, Op, TypedBatch, data_columns
from streamer.core.ordering import ascends
from streamer.plan.collapse import op_code, op_codes

# Slices of at least this many rows, on average, are cheaper than picking each row.
_LONG_RUN = 2000


def alike_together(batches: Iterable[TypedBatch]) -> list[TypedBatch]:
    """Nothing is copied. Much of fitting's cost is for each batch, and not for each row."""
    groups: dict[object, list[TypedBatch]] = {}
    for batch in batches:
        groups.setdefault((*batch.frame.schema.items(), None, *batch.inferred.items()), []).append(batch)
    return [
        TypedBatch(pl.concat([batch.frame for batch in group], rechunk=False), group[0].inferred)
        for group in groups.values()
    ]


def in_order(
    frames: Sequence[pl.DataFrame], keys: Sequence[str], tombstones: Sequence[int] | None = None
) -> tuple[pl.DataFrame, int]:
    """Given `keys`, it leaves out and counts the tombstones: deletes of the key that was just deleted.

    They would put a null into every column, and rows between all others. Given `tombstones`, only the
    deletes with those origins count as such.
    """
    frame = pl.concat(frames, how="diagonal", rechunk=False)
    ops = op_codes(frame[OP])
    moments = frame[ORIGIN].to_numpy() * (op_code(None) + 1) + ops
    if ascends(moments):
        return frame.rechunk(), 0
    order = moments.argsort(kind="stable")
    if keys and op_code(Op.TRUNCATE) not in ops:
        only_keys = [set(data_columns(each)) == set(keys) for each in frames]
        is_bare = np.repeat(only_keys, [each.height for each in frames])
        if tombstones is not None:
            is_bare &= np.isin(frame[ORIGIN].to_numpy(), np.asarray(tombstones, np.int64), kind="table")
        order = _without_tombstones(order, frame.select(keys), ops == op_code(Op.DELETE), is_bare)
    return _rows_at(frame, order), frame.height - len(order)


def _without_tombstones(
    order: NDArray[np.intp], keys: pl.DataFrame, deletes: NDArray[np.bool_], is_bare: NDArray[np.bool_]
) -> NDArray[np.intp]:
    places = np.flatnonzero((deletes & is_bare).take(order[1:]))
    places = places[deletes.take(order.take(places))]
    earlier, later = pl.Series(order.take(places)), pl.Series(order.take(places + 1))
    columns = keys.rechunk().iter_columns()
    same = np.logical_and.reduce([key[earlier].eq_missing(key[later]).to_numpy() for key in columns])
    return np.delete(order, places[same] + 1)


def _rows_at(frame: pl.DataFrame, order: NDArray[np.intp]) -> pl.DataFrame:
    breaks = np.flatnonzero(np.diff(order) != 1) + 1
    if len(breaks) * _LONG_RUN > len(order):
        return frame.rechunk()[order]
    runs = pairwise([0, *breaks.tolist(), len(order)])
    return pl.concat([frame.slice(order[start], end - start) for start, end in runs]).rechunk()
