"""Values as text that sorts as they do, and that stays the same when their column is widened.

A number is a letter for how many digits it has, then those digits: 7 is `A7`, and 12.50 is `B12.5`.
Dates and times are numbers of microseconds. Text and bytes are in hex. Tables store this, in `_order`.
"""

from collections.abc import Iterable
from decimal import Context, Decimal
from string import ascii_lowercase, ascii_uppercase

import polars as pl

# It sorts below all that a value's text holds.
SEPARATOR = ","
_LETTERS = pl.Series([None, *ascii_uppercase, *ascii_lowercase], dtype=pl.String)
_LIMIT = 10 ** (len(_LETTERS) - 1)
# Enough for the sum of that limit and any double.
_EXACT = Context(prec=1200)


def kind_of(dtype: pl.DataType) -> str:
    """Values of one kind can be compared."""
    if dtype.is_numeric() or dtype == pl.Boolean:
        return "number"
    return "time" if dtype.is_temporal() else "text"


def sortable(values: pl.Series, ending: str = "") -> pl.Series:
    """Null for null, NaN, and numbers of more than 52 digits."""
    if values.dtype.is_integer() and values.count():
        lowest, highest = str(values.min()), str(values.max())
        if len(lowest) == len(highest) and lowest.isdecimal():
            parts = pl.lit(_LETTERS[len(lowest)]), values.cast(pl.String), pl.lit(ending)
            return pl.select(pl.concat_str(parts).alias(values.name)).to_series()
    return _sortable(values) + ending if ending else _sortable(values)


def _sortable(values: pl.Series) -> pl.Series:
    dtype = values.dtype
    if dtype == pl.Null:
        return values.cast(pl.String)
    if dtype in (pl.String, pl.Binary):
        return values.cast(pl.Binary).bin.encode("hex")
    if dtype in (pl.Date, pl.Datetime):
        return sortable(values.dt.epoch("us"))
    if not dtype.is_numeric():
        return sortable(values.to_physical().cast(pl.Int64))
    texts = values.cast(pl.String)
    if dtype.is_float():
        return pl.Series(values.name, map(_slowly, texts), pl.String)
    if isinstance(dtype, pl.Decimal) and dtype.scale:
        texts = texts.str.strip_chars_end("0").str.strip_suffix(".")
        encoded = _LETTERS.gather(texts.str.find(".", literal=True).fill_null(texts.str.len_bytes())) + texts
    else:
        encoded = _LETTERS.gather(texts.str.len_bytes()) + texts
    if len(negative := (values < 0).arg_true()):
        encoded = encoded.scatter(negative, list(map(_slowly, texts.gather(negative))))
    return encoded.alias(values.name)


def joined(parts: Iterable[pl.Series]) -> pl.Series:
    """Sorts by the first part, then by the next. Null where any is."""
    first, *others = parts
    return pl.select(pl.concat_str(first, *others, separator=SEPARATOR)).to_series() if others else first


def key_texts(keys: pl.DataFrame) -> pl.Series:
    """One text for each row, which only equal keys share. It does not depend on the columns' order."""
    columns = sorted(keys, key=lambda key: key.name.strip('"`').lower())
    return joined(sortable(key).fill_null(_unsortable(key)) for key in columns)


def _unsortable(key: pl.Series) -> pl.Series | str:
    return ("?" + key.cast(pl.String)).fill_null("?") if key.dtype.is_float() else "?"


def _slowly(text: str | None) -> str | None:
    if text is None or not (number := Decimal(text)).is_finite() or abs(int(number)) >= _LIMIT:
        return None
    sign, number = ("-", _EXACT.add(number, _LIMIT)) if number < 0 else ("", number.copy_abs())
    whole, _, fraction = f"{number:f}".partition(".")
    return f"{sign}{_LETTERS[len(whole)]}{whole}.{fraction}".rstrip("0").rstrip(".")
