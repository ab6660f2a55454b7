"""Debezium's events for Postgres, in which `at` is both the position and the second."""

from datetime import UTC, datetime

from tests.support.writing import record

DEBEZIUM = {"format": "debezium", "merge": {"on": ["id"], "order_by": "source"}}
UNCHANGED = "__debezium_unavailable_value"


def envelope(op, at, row=None, **source):
    source = {
        "connector": "postgresql",
        "lsn": at,
        "sequence": f'["{at - 1}","{at}"]' if at else None,
        "ts_ms": (at or 0) * 1000,
        "snapshot": "true" if op == "r" else "false",
        **source,
    }
    return {
        "op": op,
        "before": row if op == "d" else None,
        "after": None if op == "d" else row,
        "source": source,
    }


def event(op, id, at, source=None, **values):
    return record(envelope(op, at, {"id": id, **values}, **(source or {})), {"id": id})


def truncate(at):
    return record(envelope("t", at))


def tombstone(id):
    return record(None, {"id": id})


def second(number):
    return None if number is None else datetime.fromtimestamp(number, UTC)


def versions(table, *columns, id=1):
    """One key's, as (values..., start, end), with times in seconds."""
    rows = sorted((row for row in table.rows() if row["id"] == id), key=lambda row: row["_order"])
    assert [row["_current"] for row in rows] == [row["_valid_to"] is None for row in rows]
    return [
        (*(row[name] for name in columns), *map(_plain, (row["_valid_from"], row["_valid_to"])))
        for row in rows
    ]


def without_order(table):
    return [{name: value for name, value in row.items() if name != "_order"} for row in table.rows()]


def _plain(time):
    return time.timestamp() if isinstance(time, datetime) else time
