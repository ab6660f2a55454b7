"""Lists, maps and structs in CSV cells, which are written as JSON."""

import msgspec
import polars as pl

from streamer.config.source import SourceSettings
from streamer.core.changes import ORIGIN
from streamer.core.records import RecordBatch
from streamer.decode.decoder import Decoder
from streamer.files.csv_postgres import holds_bytes
from streamer.types.casts import cast_exact, inner_type
from streamer.types.widening import describe


def read_nested(cells: pl.Series, dtype: pl.DataType) -> pl.Series:
    """The values as a topic's JSON would give them. Null where a cell is no JSON, or does not fit."""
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
    if holds_bytes(dtype):
        return f"the value of column {name!r} is no {describe(dtype)}; write bytes as \\x and then hex"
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
