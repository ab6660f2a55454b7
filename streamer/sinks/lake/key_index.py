"""Finding keys in a table's immutable files without reading those files for every batch.

Each file's keys are kept in memory, and all tables of the process share one budget. A file that does not
fit in it is read again each time.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import polars as pl

from streamer.core.ordering import is_one_integer
from streamer.sinks.lake.file_keys import FileKeys, Matches, SortedKeys, file_keys

# At least 40 million integer keys, or 11 million UUIDs.
MAX_BYTES = 512 * 2**20


class KeyIndex:
    """One table's view of the cache. It knows nothing of deleted rows, which the caller leaves out."""

    def __init__(self) -> None:
        self._owner = object()

    def find(
        self, files: Iterable[str], keys: pl.DataFrame, read: Callable[[str], pl.DataFrame]
    ) -> dict[str, Matches]:
        """The matches in each of `files` that has any. Null matches null, and either side may repeat a key.

        `read` gives the key columns of all a file's rows, in the file's order.
        """
        if not keys.height:
            return {}
        exact = is_one_integer(keys)
        probe = SortedKeys.of(keys, exact=exact)
        names = {file: self._name(file, keys) for file in files}
        # A table larger than the cache must not push out the very files that it is about to need.
        in_use = set(names.values())
        found = {}
        for file, name in names.items():
            stored = _cache.get(name)
            if stored is None:
                stored = file_keys(read(file).select(keys.columns).cast(keys.schema), exact=exact)
                _cache.put(name, stored, sparing=in_use)
            matches = stored.search(probe, keys)
            if len(matches.positions):
                found[file] = matches
        return found

    def learn(self, file: str, keys: pl.DataFrame) -> None:
        """Take note of a file that was just written, if there is room, so that it need not be read."""
        _cache.put_if_room(self._name(file, keys), file_keys(keys, exact=is_one_integer(keys)))

    def retain(self, files: Collection[str]) -> None:
        """Forget all other files. Call it when files have left the table, and with none on closing."""
        _cache.discard(lambda name: name.owner is self._owner and name.file not in files)

    def _name(self, file: str, keys: pl.DataFrame) -> "_Name":
        return _Name(self._owner, file, (tuple(keys.schema.items()), is_one_integer(keys)))


def integer_ranges(keys: pl.DataFrame) -> dict[str, tuple[Any, Any]]:
    """The bounds by which files may be skipped. Only whole numbers' are exact from every writer."""
    whole = (key for key in keys.iter_columns() if key.dtype.is_integer() and not key.has_nulls())
    return {key.name: (key.min(), key.max()) for key in whole if len(key)}


def apart_from_flags(keys: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, bool]]:
    """The Boolean columns that have one value only skip files, and the others are searched for."""
    booleans = (key for key in keys.iter_columns() if key.dtype == pl.Boolean and not key.has_nulls())
    flags = {key.name: bool(key[0]) for key in booleans if key.n_unique() == 1}
    return keys.drop(flags).unique(), flags


class _Name(NamedTuple):
    owner: object
    file: str
    shape: object


class _Cache:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: OrderedDict[_Name, FileKeys] = OrderedDict()
        self._size = 0

    def get(self, name: _Name) -> FileKeys | None:
        with self._lock:
            if name in self._entries:
                self._entries.move_to_end(name)
            return self._entries.get(name)

    def put(self, name: _Name, entry: FileKeys, sparing: Collection[_Name]) -> None:
        with self._lock:
            excess, victims = self._size + entry.size - MAX_BYTES, []
            for other, old in self._entries.items():
                if excess <= 0:
                    break
                if other not in sparing:
                    victims.append(other)
                    excess -= old.size
            if excess <= 0:
                self._remove(victims)
                self._entries[name] = entry
                self._size += entry.size

    def put_if_room(self, name: _Name, entry: FileKeys) -> None:
        self.put(name, entry, sparing=self._entries)

    def discard(self, unwanted: Callable[[_Name], bool]) -> None:
        with self._lock:
            self._remove([name for name in self._entries if unwanted(name)])

    def _remove(self, names: Iterable[_Name]) -> None:
        for name in names:
            self._size -= self._entries.pop(name).size


_cache = _Cache()
