"""CSV, as text cells and the type each column would take. An empty cell is null; `""` is empty text."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl
import pyarrow as pa
from pyarrow import csv

from streamer.core.changes import ORIGIN, ChangeBatch, Fault, Rejection, TypedBatch, name_problem
from streamer.decode.decoder import Decoder
from streamer.files.avro_schemas import schema_for
from streamer.files.csv_columns import ColumnChooser, Reading
from streamer.files.csv_layout import find_header, records
from streamer.files.csv_nested import not_nested, read_nested
from streamer.files.csv_postgres import holds_bytes, read_bytes, respelled
from streamer.files.csv_spellings import SpellingSurvey
from streamer.files.csv_types import ColumnSurvey
from streamer.files.input_file import InputFile
from streamer.files.reader import BadRecord, Hints, Limits, TextChunk, TextRecord, fold, in_runs, text_size
from streamer.types.casts import cast_exact, misfits
from streamer.types.column_types import ColumnType
from streamer.types.widening import describe

_SURVEY_LIMITS = Limits(rows=50_000, size=8 * 2**20)


@dataclass(frozen=True)
class CsvChunk(TextChunk):
    # One row for each record; all null where the record is ragged.
    cells: pl.DataFrame
    types: dict[str, pl.DataType]
    # Why each record that the reader could not make sense of is bad, by its row.
    unreadable: dict[int, str]
    # The columns whose spelling the settings give. Their cells are still as written.
    spelled: dict[str, ColumnType]

    def decode(self, decoder: Decoder) -> ChangeBatch:
        decoded = decoder.decode_frame(self.cells, self.span.start, inferred=self.types)
        reasons = {self.span[row]: reason for row, reason in self.unreadable.items()}
        if reasons:
            is_read = ~pl.col(ORIGIN).is_in(list(reasons))
            decoded.batches = [TypedBatch(b.frame.filter(is_read), b.inferred) for b in decoded.batches]
            decoded.rejected = [bad for bad in decoded.rejected if bad.origin not in reasons]
            decoded.rejected += [
                Rejection(origin, Fault.UNREADABLE, reason) for origin, reason in reasons.items()
            ]
        return decoded

    def values(self) -> Iterator[Any]:
        bad, columns = dict(self.unreadable), []
        for cells in self.cells.iter_columns():
            texts, dtype = cells, self.types.get(cells.name, cells.dtype)
            if (column := self.spelled.get(cells.name)) and column.spelling:
                texts, dtype = column.spelling.standardise(cells), column.dtype
            columns.append(cast_exact(texts, dtype))
            for row in misfits(cells, columns[-1]).arg_true():
                bad.setdefault(row, f"the value of column {cells.name!r} is no {describe(dtype)}")
        for row, values in enumerate(pl.DataFrame(columns).iter_rows(named=True)):
            yield BadRecord(bad[row]) if row in bad else values


def _read_whole(cells: pl.Series, dtype: pl.DataType) -> pl.Series:
    """The types that no text stands in for."""
    if not holds_bytes(dtype):
        return read_nested(respelled(cells, dtype), dtype)
    return read_bytes(cells if dtype == pl.Binary else _read_whole(cells, pl.List(pl.String)))


class CsvReader:
    def __init__(self, file: InputFile, hints: Hints) -> None:
        self._file = file
        self._header = header = find_header(file, hints)
        self._hints = hints
        for name in filter(None, header.names):
            if problem := name_problem(name):
                raise file.error(f"{problem}. Rename it", header.line)
        dialect = header.dialect
        self._is_regular = re.compile(
            f"{dialect.leading_cell}{{{len(header.names) - 1}}}{dialect.cell}"
        ).fullmatch
        self.records = 0
        self.notices = []
        if header.skipped:
            self.notices.append(f"The header is on line {header.line}; the text above it is skipped.")
        declared = {name: hints.declaration_of(name) for name in filter(None, header.names)}
        self._spelled = {name: column for name, column in declared.items() if column and column.spelling}
        folded, op_column = [fold(name) for name in header.names], fold(hints.op_column or "")
        self._op_place = folded.index(op_column) if op_column and op_column in folded else None
        self._readings = self._choose_readings()

    def chunks(self, start: int, limits: Limits) -> Iterator[CsvChunk]:
        types = {name: reading.dtype for name, reading in self._readings.items() if reading.dtype != pl.Null}
        for span, run in in_runs(records(self._file, self._header), start, limits, text_size):
            columns, unreadable = self._parse(run)
            named = zip(self._header.names, columns, strict=True)
            cells = [self._finish(column.alias(name)) for name, column in named if name]
            for place, texts in enumerate(cells):
                if (dtype := self._readings[texts.name].dtype).is_nested() or dtype == pl.Binary:
                    cells[place] = _read_whole(texts, dtype)
                    bad = misfits(texts, cells[place])
                    if self._op_place is not None:
                        # A merged delete needs only its key.
                        bad &= columns[self._op_place].str.to_lowercase().ne_missing("d")
                    unreadable = dict.fromkeys(bad.arg_true(), not_nested(texts.name, dtype)) | unreadable
            yield CsvChunk(span, run, pl.DataFrame(cells), types, unreadable, self._spelled)

    def avro_schema(self) -> dict[str, Any]:
        types = {name: reading.dtype for name, reading in self._readings.items()}
        return schema_for(types | {name: column.dtype for name, column in self._spelled.items()})

    def _finish(self, cells: pl.Series) -> pl.Series:
        reading = self._readings[cells.name]
        if reading.dtype == pl.Null:
            return cells if cells.count() else pl.Series(cells.name, [], pl.Null).clear(len(cells))
        if reading.dtype == pl.String and cells.name not in self._spelled:
            return cells
        # Some programs quote every cell, and only text can be empty.
        cells = cells.replace("", None)
        if reading.spelling:
            return reading.spelling.rewrite(cells).fill_null(cells)
        return cells if reading.dtype.is_nested() else respelled(cells, reading.dtype)

    def _choose_readings(self) -> dict[str, Reading]:
        names = self._header.names
        surveys = [ColumnSurvey() for _ in names]
        for count, columns, lines in self._changes():
            self.records += count
            for survey, column in zip(surveys, columns, strict=True):
                survey.add(column, lines)
        for number, (name, survey) in enumerate(zip(names, surveys, strict=True), 1):
            if not name and survey.has_values:
                problem = f"column {number} has values but no name. Name it, or remove it"
                raise self._file.error(problem, self._header.line)
        chooser = ColumnChooser(self._file, self._header, self._hints)
        spellings = [chooser.spellings_to_survey(*named) for named in zip(names, surveys, strict=True)]
        self._survey_spellings(spellings)
        found = zip(names, surveys, spellings, strict=True)
        readings = {name: chooser.choose(name, survey, local) for name, survey, local in found if name}
        self.notices += chooser.notices
        return readings

    def _survey_spellings(self, by_column: list[list[SpellingSurvey]]) -> None:
        portions = self._changes()
        while any(not survey.is_ruled_out for surveys in by_column for survey in surveys):
            if not (portion := next(portions, None)):
                return
            _, columns, lines = portion
            for surveys, column in zip(by_column, columns, strict=True):
                for survey in surveys:
                    survey.add(column, lines)

    def _changes(self) -> Iterator[tuple[int, list[pl.Series], pl.Series]]:
        """In portions: the number of records, and the cells and lines of those that are changes."""
        for _, run in in_runs(records(self._file, self._header), 0, _SURVEY_LIMITS, text_size):
            columns, _ = self._parse(run)
            lines = pl.Series([line for line, _ in run])
            if self._op_place is not None:
                # Rows of units or totals are bad records, which must not turn a column into text.
                is_change = columns[self._op_place].str.contains("^(?i)[iudcr]$")
                columns, lines = [column.filter(is_change) for column in columns], lines.filter(is_change)
            yield len(run), columns, lines

    def _parse(self, run: list[TextRecord]) -> tuple[list[pl.Series], dict[int, str]]:
        dialect, width = self._header.dialect, len(self._header.names)
        separator, texts = dialect.separator, [text for _, text in run]
        ragged = {}
        for row, text in enumerate(texts):
            is_regular = self._is_regular(text) if '"' in text else text.count(separator) == width - 1
            if dialect.padded or not is_regular:
                cells = dialect.cells(text) or []
                if any(cells[width:]) or any(self._header.names[len(cells) :]):
                    ragged[row] = (
                        f"the row has {len(cells)} cells and the header has {width}; "
                        f"give it one for each column, with quotes around cells that hold {separator!r}"
                    )
                    cells = []
                texts[row] = separator.join((cells + [""] * width)[:width])
        return _read_cells(texts, separator, width), ragged


def _read_cells(rows: list[str], separator: str, width: int) -> list[pl.Series]:
    names = [str(index) for index in range(width)]
    # The library drops a byte-order mark at the very start, so the rows come after an empty one.
    data = "\n".join([separator * (width - 1), *rows, ""]).encode()
    table = csv.read_csv(
        io.BytesIO(data),
        csv.ReadOptions(column_names=names, block_size=len(data) + 1),
        csv.ParseOptions(delimiter=separator, newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.large_string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    return pl.DataFrame(table.slice(1)).get_columns()
