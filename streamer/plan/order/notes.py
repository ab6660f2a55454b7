"""What a table's rows cannot show, and its memory therefore keeps."""

from collections.abc import Callable
from enum import StrEnum, auto

import polars as pl

from streamer.core.changes import ORDER, RESERVED_PREFIX, TIME
from streamer.types.casts import cast_exact
from streamer.types.sortable import key_texts

KEY, KIND = f"{RESERVED_PREFIX}key", f"{RESERVED_PREFIX}kind"
# All is text, so that a note outlasts the widening of its table's columns.
NO_NOTES = pl.DataFrame(schema=dict.fromkeys((KEY, KIND, ORDER, TIME), pl.String))

# From the texts of keys to their notes.
Recall = Callable[[pl.Series], pl.DataFrame]


class Kind(StrEnum):
    DELETED = auto()
    # In a history: a change that opened no version. A late one before it would make it open one.
    UNCHANGED = auto()
    # Written during a resync.
    SEEN = auto()


def times_of(notes: pl.DataFrame, dtype: pl.DataType) -> pl.Series:
    return notes[TIME].str.decode("hex") if dtype == pl.Binary else cast_exact(notes[TIME], dtype)


def notes_of(changes: pl.DataFrame, keys: tuple[str, ...], kind: Kind) -> pl.DataFrame:
    if changes.schema.get(TIME) == pl.Binary:
        changes = changes.with_columns(pl.col(TIME).bin.encode("hex"))
    nothing = pl.Series(dtype=pl.String).clear(changes.height)
    order, time = (
        cast_exact(changes.get_column(name, default=nothing), pl.String()) for name in (ORDER, TIME)
    )
    kinds = pl.repeat(kind.value, changes.height, eager=True)
    return pl.DataFrame({KEY: key_texts(changes.select(keys)), KIND: kinds, ORDER: order, TIME: time})
