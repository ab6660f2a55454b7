"""Lists, maps and structs in CSV cells, which are written as JSON, or as Postgres writes arrays."""

import re

import msgspec
import polars as pl

from streamer.config.source import SourceSettings
from streamer.core.changes import ORIGIN
from streamer.core.records import RecordBatch
from streamer.decode.decoder import Decoder
from streamer.types.casts import cast_exact, inner_type
from streamer.types.widening import describe

_BOUNDS = r"(?:\[-?\d+:-?\d+\])+="
_ARRAY_START = rf"^(?:{_BOUNDS})?\{{"
# A mark, a quoted item, or a bare one.
_TOKEN = re.compile(
    r'\s*(?:([{},])|"((?:[^"\\]|\\.)*+)"|((?:[^{},"\\\s]|\\.|\s+(?=[^\s{},"]))++))\s*', re.DOTALL
)
_MARKS = {"{": "[", "}": "]", ",": ",", None: "null"}
_BOOLEANS = {"t": "true", "f": "false"}


def read_nested(cells: pl.Series, dtype: pl.DataType) -> pl.Series:
    """The values as a topic's JSON would give them. Null where a cell is no JSON, or does not fit."""
    if isinstance(dtype, pl.List) and cells.str.contains(_ARRAY_START).any():
        return _with_arrays(cells, dtype)
    return _from_json(cells, dtype)


def _with_arrays(cells: pl.Series, dtype: pl.List) -> pl.Series:
    """A list's JSON starts with a bracket and no bounds, so no cell could be either."""
    is_array = cells.str.contains(_ARRAY_START).fill_null(False)
    item = inner_type(dtype)
    while isinstance(item, pl.List):
        item = inner_type(item)
    texts = pl.Series(
        [_as_json(cell, item) if own else cell for cell, own in zip(cells, is_array, strict=True)]
    )
    return _from_json(texts.cast(pl.String).alias(cells.name), dtype)


def _as_json(cell: str, item: pl.DataType) -> str | None:
    parts, end = [], len(bounds[0]) if (bounds := re.match(_BOUNDS, cell)) else 0
    for token in _TOKEN.finditer(cell, end):
        if token.start() != end:
            return None
        end, (mark, quoted, bare) = token.end(), token.groups()
        if mark or (bare or "").upper() == "NULL":
            parts.append(_MARKS[mark])
        else:
            text = re.sub(r"\\(.)", r"\1", bare if quoted is None else quoted, flags=re.DOTALL)
            spelled = _BOOLEANS.get(text, text) if item == pl.Boolean else text
            parts.append(msgspec.json.encode(spelled).decode())
    return "".join(parts) if end == len(cell) else None


def _from_json(cells: pl.Series, dtype: pl.DataType) -> pl.Series:
    rows = pl.Series([row for row, cell in enumerate(cells) if _is_json(cell)], dtype=pl.Int64)
    records = RecordBatch.from_columns(value=[f'{{"value":{cell}}}'.encode() for cell in cells.gather(rows)])
    decoded = Decoder(SourceSettings(encoding="json"), require_operation=False).decode(records, 0)
    found = [pl.DataFrame(schema={"row": pl.Int64, "value": dtype})]
    for batch in decoded.batches:
        values = cast_exact(batch.frame["value"], dtype)
        found.append(pl.DataFrame({"row": rows.gather(batch.frame[ORIGIN]), "value": values}))
    every_row = pl.DataFrame({"row": pl.int_range(len(cells), eager=True)})
    return every_row.join(pl.concat(found), "row", "left", maintain_order="left")["value"].alias(cells.name)


def not_nested(name: str, dtype: pl.DataType) -> str:
    example = '{"name": value}'
    if isinstance(dtype, pl.List):
        example = '["a","b"]' if inner_type(dtype) == pl.String else "[value, value]"
    return f"the value of column {name!r} is no {describe(dtype)}; write it as JSON, such as {example}"


def _is_json(cell: str | None) -> bool:
    try:
        msgspec.json.decode(cell or "", type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True
