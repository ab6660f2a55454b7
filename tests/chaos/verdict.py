"""What must hold after a fault run. The truth is the topics as read back, and none of it is Streamer's."""

import json
from collections import Counter
from typing import NamedTuple

from tests.chaos.load import BAD_RECORD, COLUMNS
from tests.order.model import history_after
from tests.support.model import canonical, replay
from tests.support.service import check_announced


class Record(NamedTuple):
    partition: int
    offset: int
    value: bytes


def check_rows(table, records, rows):
    """Each event has a `serial` of its own, so equal rows in an append table mean each offset once."""
    events = [json.loads(record.value) for record in records if record.value != BAD_RECORD]
    names = (*COLUMNS, "op")
    if table.ordered:
        events.sort(key=lambda event: event["serial"])
    if table.mode == "history":
        names = ("id", "a", "b", "c", "_valid_from", "_valid_to", "_current")
        expected = _versions(events)
    else:
        expected = events if table.mode == "append" else replay(events)
    found = [{name: row.get(name) for name in names} for row in rows]
    expected, found = (Counter(map(tuple, canonical(side))) for side in (expected, found))
    lacking, extra = list((expected - found).elements()), list((found - expected).elements())
    assert not lacking and not extra, (
        f"{table.topic} lacks {len(lacking)} rows, such as {lacking[:3]}, "
        f"and has {len(extra)} too many, such as {extra[:3]}"
    )


def _versions(events):
    changes = [(e["id"], e["serial"], None if e["op"] == "d" else {n: e[n] for n in "abc"}) for e in events]
    return [
        {"id": key, **row, "_valid_from": start, "_valid_to": end, "_current": end is None}
        for key, row, start, end in history_after(changes)
    ]


def check_commits(table, records, commits, events):
    """`commits` come from the table's log, `events` from the commits topic."""
    announced = check_announced(events).get(table.location, [])
    assert [(event["sequence"], event["version"]) for event in announced] == commits, (
        f"{table.topic} has {len(commits)} commits, which are not the {len(announced)} announced"
    )
    covered = [
        (offsets["partition"], offset)
        for event in announced
        for offsets in event["offsets"]
        for offset in range(offsets["first"], offsets["last"] + 1)
    ]
    assert sorted(covered) == sorted((record.partition, record.offset) for record in records), (
        f"The commits of {table.topic} do not cover each offset once"
    )


def check_dead_letters(table, records, origins):
    """`origins` holds the (topic, partition, offset) of each dead letter."""
    bad = {(table.topic, record.partition, record.offset) for record in records if record.value == BAD_RECORD}
    set_aside = {origin for origin in origins if origin[0] == table.topic}
    assert set_aside == bad, f"The dead letters of {table.topic} are wrong at {sorted(set_aside ^ bad)}"
