"""Avro bodies put end to end as they arrive, so that decoding need not visit each of them again."""

import os
from dataclasses import dataclass

from streamer.decode.rows import Items

PREFIX_SIZE = 5
# It follows each body. No producer knows it, so none can send it.
MARKER = os.urandom(8)


@dataclass(frozen=True)
class Joined(Items[bytes]):
    """Bodies that all start with `prefix`. A selection of them is plain `Items` again."""

    prefix: bytes
    # Each is `MARKER.join` of some of the bodies.
    pieces: list[bytes]


class SharedPrefix:
    """Watches whether bodies all start with the same Avro prefix."""

    def __init__(self) -> None:
        self.holds = True
        self.prefix = b""

    def add(self, bodies: list[bytes]) -> None:
        if bodies and self.holds:
            self.prefix = prefix = self.prefix or bodies[0][:PREFIX_SIZE]
            # Whatever sorts between two bodies starts as they both do.
            self.holds = (
                len(prefix) == PREFIX_SIZE
                and prefix[0] == 0
                and min(bodies).startswith(prefix)
                and max(bodies).startswith(prefix)
            )


def pieces_of(bodies: Items[bytes]) -> list[bytes]:
    """Joined by the marker, these are the bodies joined by the marker."""
    return bodies.pieces if isinstance(bodies, Joined) else bodies.values
