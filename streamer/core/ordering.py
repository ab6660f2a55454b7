"""Sorting keys with their row numbers. One plain sort of both, packed together, beats any `argsort`."""

import sys
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamer.core.changes import RESERVED_PREFIX

Rows = NDArray[np.uint32]

_ROW = f"{RESERVED_PREFIX}row"
# Where the halves of a 64-bit number lie.
_HIGH, _LOW = (1, 0) if sys.byteorder == "little" else (0, 1)


def is_one_integer(keys: pl.DataFrame) -> bool:
    """Such keys are sorted as they are, and others by their hashes."""
    column = keys.to_series()
    fits = column.dtype in (pl.Int8, pl.Int16, pl.Int32, pl.Int64)
    return keys.width == 1 and fits and not column.has_nulls()


def ascends(values: NDArray[Any]) -> bool:
    """Without repeating a value."""
    return bool((values[1:] > values[:-1]).all())


def sorted_pairs(first: NDArray[Any], second: NDArray[Any]) -> tuple[Rows, Rows]:
    """Both in the order of `first`, then of `second`. They hold numbers from 0 to 2^32 - 1."""
    halves = np.empty((len(first), 2), np.uint32)
    halves[:, _HIGH], halves[:, _LOW] = first, second
    halves.view(np.uint64).ravel().sort()
    return halves[:, _HIGH].copy(), halves[:, _LOW].copy()


def sorted_hashes(keys: pl.DataFrame) -> tuple[Rows, Rows]:
    """The rows' 32-bit hashes, ascending, and the row of each. Equal keys have equal hashes."""
    return sorted_pairs(keys.hash_rows().to_numpy() >> 32, np.arange(keys.height, dtype=np.uint32))


def sorted_integers(values: NDArray[Any]) -> tuple[NDArray[Any], Rows]:
    """The values, ascending, and the row of each. Equal ones keep their order. There is at least one."""
    low = np.int64(values.min())
    if int(values.max()) - int(low) >= 2**32:
        rows = values.argsort()
        ascending = values[rows]
        ranks = np.append(0, np.cumsum(ascending[1:] != ascending[:-1]))
        return ascending, sorted_pairs(ranks, rows)[1]
    above, order = sorted_pairs(values - low, np.arange(len(values), dtype=np.uint32))
    return (above + low).astype(values.dtype, copy=False), order


def by_key(keys: pl.DataFrame) -> tuple[NDArray[Any], Rows]:
    """A code for each row's key, ascending, and the row of each. Only equal keys share a code."""
    if is_one_integer(keys):
        return sorted_integers(keys.to_series().to_numpy())
    # Most keys change once in a batch, and grouping costs far more than finding those that may not.
    repeats = keys.with_row_index(_ROW).filter(_may_repeat(keys))
    rows = np.arange(keys.height, dtype=np.uint32)
    firsts = rows.copy()
    firsts[repeats[_ROW].to_numpy()] = repeats.select(pl.min(_ROW).over(keys.columns))[_ROW].to_numpy()
    return sorted_pairs(firsts, rows)


def _may_repeat(keys: pl.DataFrame) -> pl.Series:
    """True for each row whose key another row has, and for a few more."""
    hashes, rows = sorted_hashes(keys)
    same = np.flatnonzero(hashes[1:] == hashes[:-1])
    repeats = np.zeros(keys.height, bool)
    repeats[rows[same]] = repeats[rows[same + 1]] = True
    return pl.Series(repeats)
