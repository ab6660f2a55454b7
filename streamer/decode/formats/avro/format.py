"""Avro, whose schema is in a registry or in the file that `avro_schema` names."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from streamer.core.changes import Fault
from streamer.core.errors import ConfigError
from streamer.core.naming import NameSet
from streamer.core.schemas import SchemaLookup, UnusableSchema
from streamer.decode.formats.avro.framing import VALUE_HEADER, FramedReaders, by_frame, subject_of
from streamer.decode.formats.avro.rows import AvroRowReader
from streamer.decode.formats.avro.schema import AvroNode, parse_avro_schema
from streamer.decode.formats.base import Format, Parsed, Request
from streamer.decode.formats.json.format import Json
from streamer.decode.messages import Messages
from streamer.decode.packed import PREFIX_SIZE
from streamer.decode.rows import PerRecord
from streamer.decode.source_types import BadSchema
from streamer.decode.state import DecodeOptions, DecodeState


class Avro(Format):
    name = "avro"

    def __init__(self, options: DecodeOptions, request: Request, registry: SchemaLookup | None) -> None:
        super().__init__(options, request, registry)
        self._reader_for = partial(reader_for, options, request)
        self._framed = FramedReaders(registry, self._reader_for, subject_of(options.settings, "value"))
        path = options.settings.avro_schema
        self._from_file = self._load(path) if path else None

    def read(self, state: DecodeState, values: PerRecord[bytes], messages: Messages) -> Iterator[Parsed]:
        if self._from_file:
            yield self._from_file.read(state, values)
            return
        headers = None if self.registry is None else messages.header(VALUE_HEADER, values.origins)
        for frame, group in by_frame(values, headers).items():
            if frame is None:
                yield from self._without_schema(state, group, messages)
                continue
            try:
                yield self._framed[frame].read(state, group)
            except UnusableSchema as problem:
                state.reject(group.origins, Fault.UNREADABLE, f"the record cannot be read: {problem}")

    def _without_schema(
        self, state: DecodeState, values: PerRecord[bytes], messages: Messages
    ) -> Iterable[Parsed]:
        reason = "the record names no Avro schema; set `avro_schema`, or check `encoding`"
        state.reject(values.origins, Fault.UNREADABLE, reason)
        return ()

    def _load(self, path: Path) -> AvroRowReader:
        try:
            return self._reader_for(parse_avro_schema(json.loads(path.read_bytes())), (0, PREFIX_SIZE))
        except OSError as error:
            raise ConfigError(f"avro_schema: cannot read {path}: {error.strerror}") from None
        except (ValueError, RecursionError, BadSchema) as problem:
            raise ConfigError(f"avro_schema: {path} is not a usable Avro schema: {problem}") from None


class AvroOrJson(Avro):
    """Without `encoding`, a record that names no Avro schema is JSON."""

    def __init__(self, options: DecodeOptions, request: Request, registry: SchemaLookup | None) -> None:
        super().__init__(options, request, registry)
        self._json = Json(options, request, registry)

    def _without_schema(
        self, state: DecodeState, values: PerRecord[bytes], messages: Messages
    ) -> Iterable[Parsed]:
        return self._json.read(state, values, messages)


def reader_for(
    options: DecodeOptions, request: Request, root: AvroNode, prefixes: tuple[int, ...]
) -> AvroRowReader:
    """It steps over the fields that are not wanted."""
    if root.layout != "record":
        raise BadSchema("it is not a record")
    if request.is_row(root.field_names):
        return AvroRowReader(
            root, [name for name in root.field_names if name not in options.excluded], prefixes
        )
    rows = request.wrapper.rows if request.wrapper else request.fields
    parts = zip(root.field_names, root.children, strict=True)
    children = tuple(_ignoring(part, options.excluded) if name in rows else part for name, part in parts)
    return AvroRowReader(replace(root, children=children), request.fields, prefixes, request.parts)


def _ignoring(row: AvroNode, excluded: NameSet) -> AvroNode:
    """The row's schema, such that broken text in an excluded column goes unnoticed."""
    if row.layout == "union":
        return replace(row, children=tuple(_ignoring(branch, excluded) for branch in row.children))
    if row.layout != "record":
        return row
    fields = zip(row.field_names, row.children, strict=True)
    return replace(
        row, children=tuple(node.unchecked() if name in excluded else node for name, node in fields)
    )
