"""The values, keys and headers of a run of records.

Visiting a record costs several times as much once it has left the processor's cache. So `add` takes
what the usual run needs while the records are fresh, and the rest is fetched only if it is needed.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain, compress
from operator import itemgetter
from typing import Any

import numpy as np

from streamer.decode.arrays import Indices, nones_in
from streamer.decode.joined import MARKER, Joined, SharedPrefix
from streamer.decode.records import Record, headers_of_each
from streamer.decode.rows import Items

# How many to fetch and add at once. More leave the processor's cache, and cost twice as much each.
FRESH_RECORDS = 2000


class Messages:
    """Add all the records before reading any. They are of one class."""

    def __init__(self, records: Sequence[Record], first: int) -> None:
        self._records: list[Record] = []
        self._first = first
        # The bytes of all values.
        self.size = 0
        self._values: list[bytes] = []
        self._tombstones: list[int] = []
        self._pieces: list[bytes] = []
        self._value_prefix, self._key_prefix = SharedPrefix(), SharedPrefix()
        self._headers: list[Any] = []
        for start in range(0, len(records), FRESH_RECORDS):
            self.add(records[start : start + FRESH_RECORDS])

    def __len__(self) -> int:
        return len(self._records)

    def add(self, records: Sequence[Record]) -> None:
        if not records:
            return
        # `map` over unbound methods keeps these loops in C.
        kind = type(records[0])
        self._add_values(list(map(kind.value, records)))
        if self._key_prefix.holds:
            keys: list[Any] = list(map(kind.key, records))
            self._key_prefix.add(keys if all(keys) else [b""])
        self._headers += headers_of_each(records)
        self._records += records

    def _add_values(self, values: list[Any]) -> None:
        if not all(values):
            tombstones = nones_in(values)
            self._tombstones += (np.flatnonzero(tombstones) + len(self)).tolist()
            values = list(compress(values, (~tombstones).tolist()))
        self._values += values
        self._value_prefix.add(values)
        if values and self._value_prefix.holds:
            self._pieces.append(MARKER.join(values))
            self.size += len(self._pieces[-1]) - len(MARKER) * (len(values) - 1)
        else:
            self.size += sum(map(len, values))

    @property
    def are_joined(self) -> bool:
        """Whether the values are Avro of one schema, which is read without visiting each."""
        return self._value_prefix.holds and bool(self._pieces)

    @cached_property
    def origins(self) -> Indices:
        return np.arange(self._first, self._first + len(self))

    def values(self) -> tuple[Items[bytes], Indices]:
        """The values, and the origins of the tombstones."""
        values = Items(np.delete(self.origins, self._tombstones), self._values)
        if self.are_joined:
            values = Joined(values.origins, values.values, self._value_prefix.prefix, self._pieces)
        return values, self.origins[self._tombstones]

    def keys(self, origins: Indices) -> Items[bytes]:
        """The keys of those of the records that have one. `origins` is ascending."""
        keys = self._pick(self._keys, origins)
        return Items(origins, keys) if all(keys) else Items(origins, keys).where(~nones_in(keys))

    def key_samples(self, origins: Indices, schema_header: str) -> Items[bytes]:
        """Like `keys`, but just one stands for them all if they name the same Avro schema."""
        if not (len(origins) and self._key_prefix.holds) or schema_header in self._header_names:
            return self.keys(origins)
        return Items(origins[:1], [self._records[origins[0] - self._first].key() or b""])

    def header(self, name: str, origins: Indices) -> list[bytes | None] | None:
        """A header's value in each of the records, or None if no record has it."""
        if name not in self._header_names:
            return None
        return [dict(headers or ()).get(name) for headers in self._pick(self._headers, origins)]

    def header_of(self, name: str, origin: int) -> bytes | None:
        return dict(self._headers[origin - self._first] or ()).get(name)

    def _pick(self, values: list[Any], origins: Indices) -> list[Any]:
        if len(origins) == len(values):
            return values
        return list(map(values.__getitem__, (origins - self._first).tolist()))

    @cached_property
    def _keys(self) -> list[Any]:
        return [record.key() for record in self._records]

    @cached_property
    def _header_names(self) -> set[str]:
        return set(map(itemgetter(0), chain.from_iterable(filter(None, self._headers))))
