"""Finding the changes that came after a newer one to their row."""

from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from streamer.core.changes import ON_ARRIVAL, OP, ORDER, ORIGIN, RESERVED_PREFIX, Op
from streamer.core.ordering import by_key
from streamer.plan.order.past import GONE
from streamer.types.sortable import key_texts

LATE = f"{RESERVED_PREFIX}late"
DELETES = pl.col(OP).eq_missing(Op.DELETE.value)

_ROW, _RANK, _STORED = (f"{RESERVED_PREFIX}{name}" for name in ("row", "rank", "stored"))
# They are stored with every commit. Only a batch's last record on each partition can await its tombstone.
_MOST_LATE_DELETES = 200


class Neighbours:
    """For each row that follows another of its key: that one, and itself."""

    def __init__(self, frame: pl.DataFrame, keys: Sequence[str]) -> None:
        self.earlier = self.later = np.empty(0, np.uint32)
        if frame.height:
            codes, rows = by_key(frame.select(keys))
            places = np.flatnonzero(codes[1:] == codes[:-1])
            self.earlier, self.later = rows.take(places), rows.take(places + 1)
        self.is_last = np.ones(frame.height, bool)
        self.is_last[self.earlier] = False


def without_echoes(
    frame: pl.DataFrame, keys: Sequence[str], tombstones: Collection[int], deleted: pl.Series
) -> pl.DataFrame:
    """A tombstone that follows its key's delete says nothing more, and must not win where that one lost.

    `deleted` has the texts of keys whose last record before `frame` was a delete.
    """
    is_tombstone = np.isin(frame[ORIGIN].to_numpy(), np.asarray(tombstones, np.int64), kind="table")
    if not is_tombstone.any():
        return frame
    hashes = frame.select(keys).hash_rows()
    rows = hashes.is_in(hashes.filter(is_tombstone).implode()).arg_true()
    concerned = frame.select(*keys, OP)[rows]
    follows = concerned.select(DELETES.shift().over(keys)).to_series()
    if len(deleted):
        follows = follows.fill_null(key_texts(concerned.select(keys)).is_in(deleted.implode()))
    if not len(echoes := rows.filter(follows & pl.Series(is_tombstone.take(rows.to_numpy())))):
        return frame
    return frame.filter(pl.repeat(True, frame.height, eager=True).scatter(echoes, False))


def awaiting_tombstones(
    before: Sequence[str], keys: pl.DataFrame, late_deletes: pl.DataFrame, tombstones: Sequence[int]
) -> tuple[str, ...]:
    """The texts of the keys whose last record was a late delete: `before`, or among a batch's `keys`."""
    if before:
        texts = key_texts(keys)
        passed = set(texts.filter(texts.is_in(before)))
        before = [text for text in before if text not in passed]
    if not late_deletes.height:
        return tuple(before)
    last = late_deletes.filter(~(pl.col(ORIGIN) + 1).is_in(pl.Series(tombstones, dtype=pl.Int64).implode()))
    return (*before, *key_texts(last.tail(_MOST_LATE_DELETES).select(keys.columns)))[-_MOST_LATE_DELETES:]


def judged(frame: pl.DataFrame, keys: Sequence[str], stored: pl.DataFrame, pairs: Neighbours) -> pl.DataFrame:
    """`frame` with `LATE`, and with an `ORDER` in every row. `stored` is what `Past.newest` gives."""
    order = frame[ORDER].fill_null("")
    frame = frame.with_columns(order, pl.lit(False).alias(LATE))
    falls = (order.gather(pairs.later) < order.gather(pairs.earlier)).to_numpy()
    suspects = [frame.select(keys)[pairs.later[falls]]]
    # A backfill's row has no operation. The stream brings a deleted row back if the source has it again.
    revives = pl.col(OP).is_null() & pl.col(GONE)
    if stored.height:
        met = frame.select(*keys, ORDER, OP).join(stored, keys, suffix=_STORED, nulls_equal=True)
        suspects.append(met.filter((pl.col(ORDER) < pl.col(ORDER + _STORED)) | revives).select(keys))
    if not (suspect := pl.concat(suspects)).height:
        return frame
    own = frame.select(*keys, ORDER, ON_ARRIVAL, OP).with_row_index(_ROW)
    steps = pl.concat([stored, own], how="diagonal")
    steps = steps.join(suspect, keys, "semi", nulls_equal=True, maintain_order="left")
    steps = steps.with_columns(pl.col(ORDER).rank("dense").alias(_RANK), pl.col(GONE).first().over(keys))
    highest = pl.col(_RANK).cum_max().over(keys)
    steps = steps.select(
        _ROW,
        (((pl.col(_RANK) < highest) | revives.fill_null(False)) & ~pl.col(ON_ARRIVAL)).alias(LATE),
        pl.when(ON_ARRIVAL).then(pl.col(ORDER).unique().sort().gather(highest - 1)).otherwise(ORDER),
    ).drop_nulls(_ROW)
    return frame.with_columns(frame[name].scatter(steps[_ROW], steps[name]) for name in (LATE, ORDER))
