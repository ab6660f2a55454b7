"""What ordered changes make of a table and of a history, one at a time. It shares no code with Streamer.

A change is (key, order, row). The row of a delete is None, and so is the key of a truncate. A row lacks the
columns that it leaves unchanged.
"""

import random

from tests.order.events import UNCHANGED, event, tombstone, truncate


def table_after(changes):
    rows, newest = {}, {}
    for key, order, row in _per_key(changes):
        if order >= newest.get(key, order):
            newest[key] = order
            rows[key] = None if row is None else {**(rows.get(key) or {}), **row}
    return [{"id": key, **row} for key, row in rows.items() if row is not None]


def history_after(changes):
    """Of whole rows with distinct orders, as (key, row, start, end)."""
    versions, open_ones = [], {}
    for key, order, row in sorted(_per_key(changes), key=lambda change: change[1]):
        before = open_ones.get(key)
        if before is None or before[1] != row:
            if before:
                open_ones.pop(key)[3] = order
            if row is not None:
                versions.append(open_ones.setdefault(key, [key, row, order, None]))
    return versions


def _per_key(changes):
    keys = {key for key, _, _ in changes} - {None}
    return [(each, order, row) for key, order, row in changes for each in (keys if key is None else [key])]


def random_changes(rng, length, keys, *, truncates=False, whole=True):
    """Few values, so that many changes alter nothing."""
    changes = []
    for order in range(2, 2 * length + 2, 2):
        row = {"a": rng.randrange(2), "b": rng.choice(["x", "x", "y", None])}
        if not whole and rng.random() < 0.4:
            del row["b"]
        key = None if truncates and rng.random() < 0.04 else rng.randrange(keys)
        changes.append((key, order, None if key is None or rng.random() < 0.25 else row))
    return changes


def disordered(changes, rng: random.Random):
    """With repeats, and either shuffled or with a few that come late."""
    sent = changes + rng.sample(changes, len(changes) // 4)
    if rng.random() < 0.5:
        return rng.sample(sent, len(sent))
    return sorted(sent, key=lambda change: change[1] + rng.choice([0, 0, 0, rng.randrange(30)]))


def as_flat(change):
    key, order, row = change
    return [{"op": "d" if row is None else "u", "id": key, "at": order, **(row or {})}]


def as_debezium(change):
    key, order, row = change
    if key is None:
        return [truncate(order)]
    if row is None:
        return [event("d", key, order), tombstone(key)]
    return [event("u", key, order, **{"b": UNCHANGED, **row})]
