"""Combining each key's changes into one."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamer.config.merge import Rules
from streamer.core.changes import OP, RESERVED_PREFIX, Op, flagged_columns, unchanged_flag
from streamer.core.ordering import by_key

ACTION = f"{RESERVED_PREFIX}action"


class Action(StrEnum):
    """What a collapsed row does at the destination."""

    INSERT = "insert"  # leaves an existing row as it is
    UPDATE = "update"  # does nothing to a missing row
    UPSERT = "upsert"
    DELETE = "delete"


ACTION_TYPE = pl.Enum([action.value for action in Action])

# A value's code is its place here, as in its column.
_OPS, _ACTIONS = (*Op, None), (*Action, None)

Mask = NDArray[np.bool_]
Places = NDArray[np.signedinteger[Any]]


def op_codes(ops: pl.Series) -> NDArray[np.uint8]:
    return ops.to_physical().fill_null(op_code(None)).to_numpy()


def op_code(op: Op | None) -> int:
    return _OPS.index(op)


def collapse(frame: pl.DataFrame, keys: Sequence[str], rules: Rules) -> pl.DataFrame:
    """One row for each key that changes, with its `ACTION`. A key that is one integer comes in order.

    `frame` holds inserts, updates and deletes in arrival order; a row without an operation upserts.
    A flag stays in the result only if some row needs the table's value for that column.
    """
    if not keys:
        return frame.with_columns(pl.lit(Action.UPSERT.value, ACTION_TYPE).alias(ACTION))
    # Picking rows is many times dearer from several chunks.
    frame, flagged = frame.rechunk(), flagged_columns(frame)
    unflagged = frame.drop(map(unchanged_flag, flagged))
    if not frame.height:
        return unflagged.with_columns(pl.lit(None, ACTION_TYPE).alias(ACTION))
    histories = _Histories(frame, keys, rules)
    sources = histories.rows_at(histories.sources)
    carried = [series for name in flagged for series in histories.carry(frame, name)]
    result = unflagged.drop(OP, *flagged)[sources].with_columns(
        frame[OP].gather(histories.rows_at(histories.ends)),
        pl.Series(ACTION, histories.actions).cat.to(ACTION_TYPE),
        *carried,
    )
    own_order = dict.fromkeys([*unflagged.columns, *result.columns])
    return pl.DataFrame([result[name] for name in own_order])


class _Histories:
    """A frame's rows, put so that each key's are together and in order. A place is an index into that."""

    def __init__(self, frame: pl.DataFrame, keys: Sequence[str], rules: Rules) -> None:
        codes, self._rows = by_key(frame.select(keys))
        bounds = np.flatnonzero(np.concatenate([[True], codes[1:] != codes[:-1], [True]]))
        ops = op_codes(frame[OP]).take(self._rows)
        self._writes = ops != op_code(Op.DELETE)
        # These have an item for each key that changes.
        starts, ends = bounds[:-1], bounds[1:] - 1
        table = np.array([_ACTIONS.index(_action(a, b, rules)) for a in _OPS for b in _OPS], np.uint8)
        actions = table.take(ops.take(starts) * np.uint8(len(_OPS)) + ops.take(ends))
        if not (acts := actions != _ACTIONS.index(None)).all():
            starts, ends, actions = starts[acts], ends[acts], actions[acts]
        self._starts, self.ends, self.actions = starts, ends, actions
        # A delete carries the data of the last write, or of the first row if there was none.
        self.sources = np.maximum(_latest(self._writes, ends), starts)

    def rows_at(self, places: Places) -> pl.Series:
        return pl.Series(self._rows.take(places))

    def carry(self, frame: pl.DataFrame, name: str) -> list[pl.Series]:
        """Each key's latest value of one column, and the flag for keys that never set it."""
        flag = unchanged_flag(name)
        setters = _latest(self._writes & ~frame[flag].to_numpy().take(self._rows), self.ends)
        # Nothing carries across a delete.
        barriers = np.where(self._writes.take(self.sources), _latest(~self._writes, self.sources), -1)
        is_set, is_barred = setters >= self._starts, barriers >= self._starts
        has_value = np.where(is_set, setters > barriers, self._does(Action.DELETE))
        rows = self.rows_at(np.where(is_set, setters, self.sources))
        values = frame[name].gather(rows.set(pl.Series(~has_value), None))
        keeps = ~is_set & ~is_barred & (self._does(Action.UPDATE) | self._does(Action.UPSERT))
        return [values, pl.Series(flag, keeps)] if keeps.any() else [values]

    def _does(self, action: Action) -> Mask:
        return np.equal(self.actions, _ACTIONS.index(action))


def _latest(chosen: Mask, ends: Places) -> Places:
    """The last chosen place up to each of `ends`, or -1. It may be an earlier key's."""
    counted = np.arange(1, len(chosen) + 1, dtype=np.int32)
    counted *= chosen
    return np.maximum.accumulate(counted, out=counted).take(ends) - 1


def _action(first: Op | None, last: Op | None, rules: Rules) -> Action | None:
    if rules == "first_last" and first == Op.INSERT:
        return None if last == Op.DELETE else Action.INSERT
    if last == Op.DELETE:
        return Action.DELETE
    return Action.UPSERT if rules == "upsert" or first is None else Action.UPDATE
