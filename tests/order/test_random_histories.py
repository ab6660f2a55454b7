"""G9: shuffled, repeated and cut anywhere, with restarts and failed commits, the result is the model's."""

import os
import random

import pytest

from streamer.core.errors import Outage
from tests.order import model
from tests.order.events import DEBEZIUM, second, without_order
from tests.sinks.iceberg.tables import IcebergUnderTest
from tests.support.delta import DeltaUnderTest
from tests.support.model import canonical, cut

SEEDS = range(int(os.environ.get("STREAMER_TEST_SEEDS", "6")))
TYPES = {"columns": {"a": "long", "b": "string"}}
FLAT = {"merge": {"on": ["id"], "order_by": ["at"]}, **TYPES}


@pytest.fixture
def table(tmp_path, seed):
    if seed % 6 == 5:
        return IcebergUnderTest(tmp_path / "orders")
    return DeltaUnderTest(tmp_path / "orders", write_mode=["copy_on_write", "merge_on_read"][seed % 2])


def send(own, source, mode, changes, encode, rng, monkeypatch):
    monkeypatch.setattr("streamer.plan.order.recent._KEPT_BATCHES", rng.choice([1, 64]))
    settings = {"if_table_exists": mode, "schema_evolution": "update"}
    records, owner, done = [each for change in changes for each in encode(change)], own(source, **settings), 0
    for batch in cut(records, rng, rng.choice([1, 4, 12])):
        if rng.random() < 0.2:
            # Its notes are written, and then its rows are not. The next attempt is cut elsewhere.
            commit = owner.prepare(*records[done : done + len(batch) + 9])
            monkeypatch.setattr(owner.writer.sink, "commit", fail)
            with pytest.raises(Outage):
                commit()
            owner = own(source, **settings)
        elif rng.random() < 0.2:
            owner = own(source, **settings)
        owner.write(*batch)
        done += len(batch)
        assert not owner.rejected


def fail(*_):
    raise Outage("no answer")


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("by", ["columns", "source"])
def test_a_table_is_the_same_for_every_arrival(table, own, seed, by, monkeypatch):
    rng = random.Random(f"{by}{seed}")
    changes = model.random_changes(rng, 50, 8, truncates=by == "source")
    source, encode = (FLAT, model.as_flat) if by == "columns" else (DEBEZIUM | TYPES, model.as_debezium)
    send(own, source, "merge", model.disordered(changes, rng), encode, rng, monkeypatch)
    found = [{name: value for name, value in row.items() if name != "at"} for row in without_order(table)]
    assert canonical(found) == canonical(model.table_after(changes))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("by", ["columns", "source"])
def test_a_history_is_the_same_for_every_arrival(table, own, seed, by, monkeypatch):
    rng = random.Random(f"history{by}{seed}")
    changes = model.random_changes(rng, 50, 4, truncates=by == "source")
    source, encode, time = DEBEZIUM | TYPES, model.as_debezium, second
    if by == "columns":
        source, encode, time = (
            FLAT | {"merge": FLAT["merge"] | {"untracked": ["at"]}},
            model.as_flat,
            lambda at: at,
        )
    send(own, source, "history", model.disordered(changes, rng), encode, rng, monkeypatch)
    expected = [
        {"id": key, **row, "_valid_from": time(start), "_valid_to": time(end), "_current": end is None}
        for key, row, start, end in model.history_after(changes)
    ]
    found = [{name: value for name, value in row.items() if name != "at"} for row in without_order(table)]
    assert canonical(as_seconds(found)) == canonical(as_seconds(expected))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mode", ["merge", "history"])
def test_with_unchanged_values_the_current_rows_are_a_merges(table, own, seed, mode, monkeypatch):
    rng = random.Random(f"partial{seed}")
    changes = model.disordered(model.random_changes(rng, 50, 6, whole=False), rng)
    send(own, DEBEZIUM | TYPES, mode, changes, model.as_debezium, rng, monkeypatch)
    current = [
        {name: row[name] for name in ("id", "a", "b")} for row in table.rows() if row.get("_current", True)
    ]
    assert canonical(current) == canonical(model.table_after(changes))


def as_seconds(rows):
    return [
        {name: getattr(value, "timestamp", lambda v=value: v)() for name, value in row.items()}
        for row in rows
    ]
