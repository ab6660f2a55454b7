"""The spellings of Postgres's COPY, for columns whose type is known. They can mean nothing else."""

import re

import msgspec
import polars as pl

from streamer.types.casts import inner_type

_BOUNDS = r"(?:\[-?\d+:-?\d+\])+="
_ARRAY_START = rf"^(?:{_BOUNDS})?\{{"
# A mark, a quoted item, or a bare one.
_TOKEN = re.compile(
    r'\s*+(?:([{},])|"((?:[^"\\]|\\.)*+)"|((?:[^{},"\\\s]|\\.|\s++(?=[^{},"]))++))\s*+', re.DOTALL
)
_MARKS = {"{": "[", "}": "]", ",": ",", None: "null"}
_HEX = r"^\\x((?:[0-9a-fA-F]{2})*)$"
# Infinities are clamped, as a topic's are.
_FIRST, _LAST = "0001-01-01 00:00:00", "9999-12-31 23:59:59.999999"


def respelled(cells: pl.Series, dtype: pl.DataType) -> pl.Series:
    """In the standard spelling. An array becomes JSON, or null if it is malformed."""
    if not isinstance(dtype, pl.List):
        return cells.replace(spellings) if (spellings := _spellings(dtype)) else cells
    if not len(arrays := cells.str.contains(_ARRAY_START).arg_true()):
        return cells
    item = inner_type(dtype)
    while isinstance(item, pl.List):
        item = inner_type(item)
    texts = [_as_json(cell, _spellings(item)) for cell in cells.gather(arrays)]
    return cells.clone().scatter(arrays, pl.Series(texts, dtype=pl.String))


def holds_bytes(dtype: pl.DataType) -> bool:
    return dtype in (pl.Binary, pl.List(pl.Binary))


def read_bytes(texts: pl.Series) -> pl.Series:
    """From texts, or lists of them. Null where one is not `\\x` and hex."""
    if not isinstance(texts.dtype, pl.List):
        return texts.str.extract(_HEX).str.decode("hex")
    found = texts.list.eval(pl.element().str.extract(_HEX).str.decode("hex"))
    is_whole = found.list.drop_nulls().list.len() == texts.list.drop_nulls().list.len()
    return pl.select(pl.when(is_whole).then(found)).to_series()


def _spellings(dtype: pl.DataType) -> dict[str, str]:
    if dtype == pl.Boolean:
        return {"t": "true", "f": "false"}
    if dtype == pl.Date:
        return {"-infinity": _FIRST[:10], "infinity": _LAST[:10]}
    if isinstance(dtype, pl.Datetime):
        zone = "Z" if dtype.time_zone else ""
        return {"-infinity": _FIRST + zone, "infinity": _LAST + zone}
    return {}


def _as_json(cell: str, spellings: dict[str, str]) -> str | None:
    parts, end = [], len(bounds[0]) if (bounds := re.match(_BOUNDS, cell)) else 0
    while token := _TOKEN.match(cell, end):
        end, (mark, quoted, bare) = token.end(), token.groups()
        if mark or (bare or "").upper() == "NULL":
            parts.append(_MARKS[mark])
        else:
            text = re.sub(r"\\(.)", r"\1", bare if quoted is None else quoted, flags=re.DOTALL)
            parts.append(msgspec.json.encode(spellings.get(text, text)).decode())
    return "".join(parts) if end == len(cell) else None
