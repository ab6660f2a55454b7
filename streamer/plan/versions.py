"""Splicing changes into their keys' versions.

Each key's entries, stored and new, are put in order, and its versions are worked out afresh from those.
An entry is a write or a delete. A write that alters no tracked column opens no version.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from streamer.core.changes import (
    IF_PRESENT,
    OP,
    ORDER,
    ORIGIN,
    RESERVED_PREFIX,
    TIME,
    Op,
    flagged_columns,
    unchanged_flag,
)
from streamer.core.ordering import by_key
from streamer.plan.collapse import Mask, Places
from streamer.plan.order.late import LATE
from streamer.plan.order.notes import KIND, Kind
from streamer.plan.order.past import TIE

# A version's end. Its start is its `TIME`.
END = f"{RESERVED_PREFIX}end"

_IS_DELETE, _IS_VERSION, _IS_NEW, _BASE, _NUMBER, _GROUP, _STEP = (
    f"{RESERVED_PREFIX}{name}" for name in ("delete", "version", "new", "base", "number", "group", "step")
)
_PARTS = pl.col(ORDER).str.splitn(TIE, 2).struct
_SPLIT = (_PARTS[0].alias(_BASE), _PARTS[1].cast(pl.Int64).fill_null(0).alias(_NUMBER))
_JOINED = (
    pl.when(pl.col(_NUMBER) > 0)
    .then(pl.concat_str(_BASE, pl.col(_NUMBER).cast(pl.String).str.zfill(9), separator=TIE))
    .otherwise(_BASE)
    .alias(ORDER)
)


@dataclass(frozen=True)
class Spliced:
    # All the versions of the keys: their columns, `ORDER`, `TIME`, `END`, and the `ORIGIN` of the last write.
    versions: pl.DataFrame
    # The entries that no version shows, and that are not yet remembered.
    deletes: pl.DataFrame
    unchanged: pl.DataFrame


def stored_entries(versions: pl.DataFrame, notes: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """`versions` are as in `Spliced`, and `notes` as `Past.notes` gives them, with times of the same type."""
    entries = versions.with_columns(pl.lit(False).alias(_IS_DELETE), pl.lit(True).alias(_IS_VERSION))
    if not (notes.height or versions[END].count()):
        return entries.drop(END).with_columns(_SPLIT)
    # A version may have been opened by a write that was noted as unchanged.
    notes = notes.unique([*keys, ORDER]).join(versions, [*keys, ORDER], "anti", nulls_equal=True)
    is_delete = (pl.col(KIND) == Kind.DELETED.value).alias(_IS_DELETE)
    notes = notes.select(*keys, ORDER, TIME, is_delete, pl.lit(False).alias(_IS_VERSION))
    line = _Line(pl.concat([entries, notes], how="diagonal").with_columns(_SPLIT), keys, _NUMBER)
    is_delete_at, is_version = line.mask(_IS_DELETE), line.mask(_IS_VERSION)
    owners = line.latest(is_version | is_delete_at)
    values = line.gathered(versions.drop(ORDER, TIME, *keys).columns, owners, is_delete_at)
    # A write whose version has gone, as after a manual delete, says nothing.
    entries = line.rows.with_columns(values).filter(
        pl.Series(is_delete_at | line.is_among(owners, is_version))
    )
    # A version that ended by a delete which is no longer remembered.
    has_next = pl.col(_GROUP).shift(-1).eq_missing(pl.col(_GROUP))
    goes_on = has_next & (~pl.col(_IS_VERSION).shift(-1) | (pl.col(TIME).shift(-1) == pl.col(END)))
    forgotten = entries.filter(pl.col(END).is_not_null() & ~goes_on).with_columns(
        pl.col(END).alias(TIME),
        pl.col(_NUMBER) + 1,
        pl.lit(True).alias(_IS_DELETE),
        pl.lit(False).alias(_IS_VERSION),
    )
    return pl.concat([entries, forgotten.with_columns(_JOINED)]).drop(END, _GROUP).sort(_NUMBER)


def splice(
    stored: pl.DataFrame,
    changes: pl.DataFrame,
    keys: Sequence[str],
    columns: Sequence[str],
    tracked: Callable[[pl.DataFrame], pl.DataFrame],
) -> Spliced:
    """`columns` are the others than `keys`, and `tracked` gives what is compared of them."""
    new = changes.with_columns(
        pl.col(ORDER).alias(_BASE),
        pl.col(OP).eq_missing(Op.DELETE.value).alias(_IS_DELETE),
        pl.lit(True).alias(_IS_NEW),
    )
    line = _Line(pl.concat([stored, new], how="diagonal").with_row_index(_STEP), keys, _STEP)
    if IF_PRESENT in changes:
        is_conditional = line.mask(IF_PRESENT)
        stays = ~is_conditional | line.is_among(line.latest(~is_conditional), ~line.mask(_IS_DELETE))
        line = _Line(line.rows.filter(pl.Series(stays)), keys, _STEP)
    is_delete, is_new, is_version = map(line.mask, (_IS_DELETE, _IS_NEW, _IS_VERSION))
    ties = (line.rows[_BASE] == line.rows[_BASE].shift()).fill_null(False).to_numpy() & ~line.starts
    has_row = ~line.starts & ~np.roll(is_delete, 1)
    # Such a delete can never end a version, and its time may be only that of its arrival.
    is_idle = is_delete & ~has_row & (ties | (line.rows[_BASE] == "").to_numpy())
    rows = line.rows.with_columns(
        *(_filled(line, name, is_delete) for name in flagged_columns(changes) if name in columns),
        _never_falling(line, is_idle),
        _numbers(line, ties, is_new),
    ).with_columns(_JOINED)

    compared = tracked(rows.select(columns))
    differs = np.zeros(rows.height, bool)
    for values in compared.iter_columns():
        differs |= values.ne_missing(values.shift()).to_numpy()
    # A stored version stays apart from an equal one before it, unless a change has just made them equal.
    opens = ~is_delete & (~has_row | differs | (is_version & ~np.roll(is_new, 1)))
    bounds = np.append(np.flatnonzero(opens | is_delete | line.starts), rows.height)
    is_opening = opens.take(bounds[:-1])
    firsts, nexts = bounds[:-1][is_opening], bounds[1:][is_opening]
    is_open = np.append(line.starts, True).take(nexts)
    versions = rows.select(*keys, *columns, ORIGIN)[nexts - 1].with_columns(
        *rows.select(ORDER, TIME)[firsts],
        rows[TIME].gather(pl.Series(nexts).set(pl.Series(is_open), None)).alias(END),
    )
    repeats = is_new & ties & (is_delete == np.roll(is_delete, 1))
    unnoted, noted = (is_new | is_version) & ~opens & ~repeats, rows.select(*keys, ORDER, TIME, ORIGIN)
    return Spliced(
        versions, noted.filter(pl.Series(unnoted & is_delete)), noted.filter(pl.Series(unnoted & ~is_delete))
    )


class _Line:
    """Entries put so that each key's are together and in order. A place is an index into that."""

    def __init__(self, entries: pl.DataFrame, keys: Sequence[str], among_ties: str) -> None:
        codes, rows = by_key(entries.select(keys)) if entries.height else np.empty((2, 0), np.uint32)
        self.starts: Mask = np.append(True, codes[1:] != codes[:-1])[: entries.height]
        groups = np.empty(entries.height, np.int64)
        groups[rows] = self.starts.cumsum()
        entries = entries.with_columns(pl.Series(_GROUP, groups))
        self.rows = entries[entries.select(pl.arg_sort_by(_GROUP, _BASE, among_ties)).to_series()]
        self._places = np.arange(entries.height)
        self._firsts = np.maximum.accumulate(self._places * self.starts)

    def mask(self, name: str) -> Mask:
        return self.rows[name].fill_null(False).to_numpy()

    def latest(self, chosen: Mask) -> Places:
        """The last chosen place of each entry's key, up to its own, or -1."""
        found = np.maximum.accumulate(np.where(chosen, self._places, -1))
        return np.where(found >= self._firsts, found, -1)

    def is_among(self, places: Places, chosen: Mask) -> Mask:
        return np.logical_and(places >= 0, chosen.take(places))

    def gathered(self, names: Sequence[str], places: Places, is_delete: Mask) -> pl.DataFrame:
        """Null where there is no such place, or a delete is there."""
        known = pl.Series(places).set(pl.Series(~self.is_among(places, ~is_delete)), None)
        return self.rows.select(pl.col(name).gather(known) for name in names)


def _filled(line: _Line, name: str, is_delete: Mask) -> pl.Series:
    """An unchanged value comes from the entry before. As in a merge, no late change gives one to a newer."""
    sets, is_late = ~line.mask(unchanged_flag(name)) | is_delete, line.mask(LATE)
    on_time = line.latest(sets & ~is_late)
    sources = np.where(sets, np.arange(len(sets)), on_time)
    before = line.latest(sets | ~is_late)
    return line.gathered([name], np.where(before >= 0, sources.take(before), -1), is_delete).to_series()


def _never_falling(line: _Line, is_idle: Mask) -> pl.Series:
    times = line.rows.select(pl.when(pl.Series(~is_idle)).then(TIME)).to_series()
    ranks = times.rank("dense").fill_null(0).to_numpy() + line.rows[_GROUP].to_numpy() * (len(times) + 1)
    return times.gather(line.latest(ranks == np.maximum.accumulate(ranks)))


def _numbers(line: _Line, ties: Mask, is_new: Mask) -> pl.Series:
    """A new entry's is one more than that of the entry of the same order before it."""
    places = np.arange(len(ties))
    anchors = line.latest(~(ties & is_new))
    return pl.Series(_NUMBER, line.rows[_NUMBER].fill_null(0).to_numpy().take(anchors) + places - anchors)
