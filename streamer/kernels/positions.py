"""Postgres's positions as text, just as `decode/positions.py` writes them."""

from streamer.kernels.bytes import INPUT, OFFSETS, Bytes, Integers, at, put
from streamer.kernels.compiling import kernel, step

# Two numbers of 19 digits, each after its letter, and a comma.
LONGEST = 41
_QUOTE, _ZERO, _BEFORE_A, _COMMA, _AFTER_ALL = b'"0@,~'


@step
def _first_quoted(data: Bytes, place: int, end: int) -> int:
    """The number after the first quote: 0 if there is none, and -1 if it is spelled in an unusual way."""
    while place < end and at(data, place) != _QUOTE:
        place += 1
    number, digits = 0, 0
    while place + digits + 1 < end and at(data, place + digits + 1) != _QUOTE:
        digit = at(data, place + digits + 1) - _ZERO
        if digit < 0 or digit > 9 or digits == 18:
            return -1
        number, digits = number * 10 + digit, digits + 1
    return number


@step
def _write(number: int, target: Bytes, place: int) -> int:
    digits, limit = 1, 10
    while digits < 19 and number >= limit:
        digits, limit = digits + 1, limit * 10
    put(target, place, _BEFORE_A + digits)
    for index in range(place + digits, place, -1):
        put(target, index, _ZERO + number % 10)
        number //= 10
    return place + digits + 1


@kernel(f"boolean({OFFSETS}, {INPUT}, {OFFSETS}, {INPUT}, uint8[::1], int64[::1])")
def write_all(
    lsns: Integers, sequences: Bytes, starts: Integers, is_snapshot: Bytes, target: Bytes, offsets: Integers
) -> bool:
    """Fills in an Arrow array's bytes and offsets. False if it gives up."""
    place = 0
    put(offsets, 0, 0)
    for row in range(len(lsns)):
        own, commit = at(lsns, row), _first_quoted(sequences, at(starts, row), at(starts, row + 1))
        if own < 0 or commit < 0:
            return False
        is_earlier = commit > own and not at(is_snapshot, row)
        if is_earlier:
            place = _write(commit, target, place)
            put(target, place, _COMMA)
            place += 1
        place = _write(own, target, place)
        if not (is_earlier or at(is_snapshot, row)):
            put(target, place, _AFTER_ALL)
            place += 1
        put(offsets, row + 1, place)
    return True
