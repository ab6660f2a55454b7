"""What the decoder needs of a record."""

from collections.abc import Sequence
from typing import Any, Protocol

_IN_PLACE_OF_UNREADABLE = [("streamer.omitted", b"headers")]


class Record(Protocol):
    """A Kafka message, or anything shaped like one."""

    def key(self) -> bytes | None: ...

    def value(self) -> bytes | None: ...

    def headers(self) -> Any:
        """None, or pairs of a name and bytes."""


def headers_of_each(records: Sequence[Any]) -> list[Any]:
    """The only safe way to a Kafka message's headers. The records are of one class.

    For a name that is not UTF-8, confluent-kafka raises once, and from then on returns a list that
    crashes the interpreter. So such headers are replaced.
    """
    found: list[Any] = []
    remaining = iter(records)
    while len(found) < len(records):
        try:
            found.extend(map(type(records[0]).headers, remaining))
        except (UnicodeDecodeError, SystemError):
            records[len(found)].set_headers(_IN_PLACE_OF_UNREADABLE)
            found.append(_IN_PLACE_OF_UNREADABLE)
    return found


class PlainRecord:
    """A record that comes from a file or a test."""

    __slots__ = ("_headers", "_key", "_value")

    def __init__(
        self,
        value: bytes | None,
        key: bytes | None = None,
        headers: list[tuple[str, bytes | None]] | None = None,
    ) -> None:
        self._value = value
        self._key = key
        self._headers = headers

    def key(self) -> bytes | None:
        return self._key

    def value(self) -> bytes | None:
        return self._value

    def headers(self) -> list[tuple[str, bytes | None]] | None:
        return self._headers
