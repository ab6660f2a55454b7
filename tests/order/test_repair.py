"""Resync, new eras, backfills, `plan` and `verify`, on a real broker."""

import json
import random
import re
import shlex
import shutil
from datetime import UTC, datetime

import duckdb
import polars as pl
import pytest
from deltalake import DeltaTable

from tests.order import model
from tests.order.events import DEBEZIUM, event, tombstone, truncate, versions
from tests.order.shop import follow, in_process
from tests.support.dying import WRITE
from tests.support.guides import block_of
from tests.support.service import check_announced, metric, send

LAST = {"snapshot": "last"}


def test_a_resync_deletes_only_after_every_partition_was_read(shop):
    shop.set_up(partitions=3, format="debezium", batch={"max_rows": 5})
    shop.send([event("c", key, 1, v="old") for key in range(30)])
    worker = shop.start()
    worker.wait_until(lambda: len(shop.ids()) == 30, "the rows")
    shop.succeed("resync", "orders", "--from", "latest", "--yes")
    assert "a resync is under way" in shop.succeed("status")
    shop.send([event("r", 0, 9, LAST, v="new")], partition=0)
    shop.send([event("r", key, 9, v="new") for key in range(1, 25)], partition=1)
    worker.wait_until(lambda: len(shop.ids()) < 30, "the deletes")
    assert shop.values() == dict.fromkeys(range(25), "new")
    versions_so_far = range(1, DeltaTable(shop.table.path).version() + 1)
    counts = [pl.read_delta(shop.table.path, version=version).height for version in versions_so_far]
    assert set(counts[counts.index(30) :]) == {30, 25}
    assert worker.stop() == 0
    check_announced(shop.events())


def test_a_resync_survives_lost_history_kills_and_a_snapshot_that_was_read_before(shop):
    shop.set_up(destination={"if_table_exists": "history"}, **DEBEZIUM)
    shop.send([event("c", key, key, v="old") for key in (1, 2, 3)])
    shop.run_until_idle()
    shop.send([event("d", 2, 5)])
    shop.lose_records()
    shop.send([event("r", 1, 9, v="old"), event("r", 3, 9, LAST, v="new")])
    assert "streamer reset" in shop.run_until_idle(expect=1)
    shop.succeed("reset", "orders", "--to", "earliest", "--yes")
    shop.run_until_idle()
    shop.succeed("resync", "orders", "--from", "earliest", "--yes")
    for point in (f"after:{WRITE}:1", "after:streamer.pipeline.memory:Memory.write:1"):
        assert shop.die(point, "run", "--until-idle")
        assert shop.values() == {1: "old", 2: "old", 3: "new"}
    shop.run_until_idle()
    assert shop.values() == {1: "old", 3: "new"}
    assert versions(shop.table, "v") == [("old", 1, None)]


def test_bad_records_leave_the_end_to_the_user(shop):
    shop.set_up(format="debezium", columns={"n": "long"})
    shutil.copy(shop.config, shop.folder / "shop.yaml")
    shop.send([*(event("c", key, 1, n=1) for key in (1, 2, 3)), event("u", 3, 2, n="bad")])
    shop.run_until_idle()
    shop.succeed("resync", "orders", "--from", "latest", input="y\n")
    shop.send([event("r", 2, 9, n="bad"), event("r", 1, 9, LAST, n=1)])
    assert "streamer resync CONFIG orders --finish" in shop.run_until_idle()
    assert "2 of the 3 rows of orders would be deleted" in shop.succeed(
        "resync", "orders", "--finish", input="n\n", expect=1
    )
    letters = shop.corrected(lambda value: value.replace('"bad"', "7"))
    assert "1 landed, 1 left open" in shop.succeed("replay", "--from", letters, expect=1)
    assert "1 rows were deleted" in follow(
        "docs/guides/lost-slot.md", "--finish", shop.folder, input="y\n", replacing=("customers", "orders")
    )
    assert "1 no longer needed" in shop.succeed("replay", "--from", letters)
    assert shop.values("n") == {1: 1, 2: 7}
    assert "no resync under way" in shop.succeed("resync", "orders", "--finish", expect=2)


def test_the_key_cannot_change_during_a_resync_and_a_reset_gives_that_up(shop):
    shop.set_up(format="debezium")
    shop.send([event("c", 1, 1, v="a")])
    shop.run_until_idle()
    shop.succeed("resync", "orders", "--from", "latest", "--yes")
    shop.configure(shop.pipeline(format="debezium", merge={"on": ["v"]}))
    assert "A resync is under way" in shop.succeed("reset", "orders", "--adopt", "--yes", expect=1)
    shop.configure(shop.pipeline(format="debezium"))
    shop.succeed("reset", "orders", "--to", "latest", "--yes")
    shop.send([event("r", 2, 9, LAST, v="b")])
    shop.run_until_idle()
    assert shop.ids() == [1, 2]


@pytest.mark.parametrize("mode", ["merge", "history"])
def test_combined_topics_may_have_logs_of_their_own(shop, mode):
    def sent(shard, *events):
        send(shop.bootstrap, f"{shop.topic}.{shard}", [(each.key, each.value) for each in events])
        shop.run_until_idle()

    def at(second):
        return {"ts_ms": second * 1000}

    pipeline = shop.pipeline({"if_table_exists": mode}, format="debezium", derive={"shard": "_meta.topic"})
    pipeline |= {"topic_pattern": pipeline["topic"] + r"\.\w", "combine_topics": True}
    del pipeline["topic"]
    shop.configure(pipeline | {"merge": {"on": ["shard", "id"], "order_by": "source"}})
    for shard in "ab":
        shop.kafka.create_topic(f"{shop.topic}.{shard}")
    sent("a", event("r", 1, 9000, at(10), v="a"), event("c", 3, 9100, at(11), v="a"))
    low = [
        event("c", 2, 10, at(20), v="old"),
        event("u", 2, 11, at(21), v="older"),
        event("c", 4, 12, at(22), v="x"),
    ]
    sent("b", *low, *low)
    sent("b", truncate(13), event("r", 2, 50, at(30), v="read again"))
    assert shop.values() == {1: "a", 2: "read again", 3: "a"}
    shop.succeed("verify")
    assert "takes them all" in shop.succeed("resync", f"{shop.topic}.b", "--from", "latest", expect=2)


def test_a_change_log_has_no_resync(shop):
    shop.configure(shop.pipeline({"if_table_exists": "append"}))
    assert "`if_table_exists: append`" in shop.succeed("resync", "orders", "--from", "latest", expect=2)


def test_the_advice_after_a_failover_lets_the_new_positions_win(shop):
    shop.set_up(**DEBEZIUM)
    old = [event("c", 1, 900, v="a"), event("c", 2, 901, v="a"), event("u", 1, 950, v="b")]
    shop.send(old[:2])
    shop.run_until_idle()
    shop.send(
        [
            old[2],
            event("u", 1, 10, {"ts_ms": 960_000}, v="c"),
            event("d", 2, 11, {"ts_ms": 961_000}),
            tombstone(2),
        ]
    )
    advice = re.search(r"streamer reset CONFIG (.*)", shop.run_until_idle(expect=1))[1]
    assert shop.values() == {1: "a", 2: "a"}
    shop.succeed("reset", *shlex.split(advice), "--yes")
    shop.send(old)
    worker = shop.start()
    worker.wait_until(lambda: metric(worker, "streamer_late_events_total") == 3, "the late events")
    assert shop.values() == {1: "c"}
    assert shop.events()[-1]["late_events"] == 3
    shop.succeed("verify")


@pytest.mark.parametrize("mode", ["merge", "history"])
def test_plan_and_verify_understand_late_events(shop, mode):
    rng = random.Random(mode)
    changes = model.disordered(model.random_changes(rng, 150, 12, truncates=True), rng)
    settings = {"columns": {"a": "long", "b": "string"}, "batch": {"max_rows": 40}, **DEBEZIUM}
    shop.set_up(partitions=2, destination={"if_table_exists": mode}, **settings)
    shop.send(
        [each for change in changes for each in model.as_debezium(change)] + [event("c", 99, 999, a=1, b="x")]
    )
    assert re.search(r"[1-9]\d* of the records are late.*first be noted", shop.succeed("plan"), re.DOTALL)
    shop.run_until_idle()
    assert "rows equal a replay" in shop.succeed("verify")
    DeltaTable(shop.table.path).update({"a": "5"}, predicate="id = 99")
    assert "1 different" in shop.succeed("verify", expect=1)


def test_the_history_guide(kafka, tmp_path, unique_name):
    page, topic = "docs/guides/history.md", f"{unique_name}.customers"
    text = (
        block_of(page, "yaml")
        .replace("shop.public.customers", topic)
        .replace("name: history", f"name: {unique_name}")
    )
    (tmp_path / "history.yaml").write_text(text)
    days = [(1, 5, "free"), (2, 1, "free"), (4, 2, "pro")]
    sent = [
        event("u", 7, int(datetime(2026, month, day, tzinfo=UTC).timestamp()), plan=plan, last_seen=month)
        for month, day, plan in days
    ]
    kafka.create_topic(topic)
    send(kafka.bootstrap, topic, [(each.key, each.value) for each in sent])
    assert "its 2 rows equal" in follow(page, "run", tmp_path, KAFKA=kafka.bootstrap)
    database = duckdb.connect()
    database.register("customer_history", pl.read_delta(str(tmp_path / "lake" / "customer_history")))
    assert database.execute(block_of(page, "sql")).fetchall() == [(7, "free")]


@pytest.mark.parametrize("order_by", ["source", ["version"]])
@pytest.mark.parametrize("mode", ["merge", "history"])
def test_a_backfill_overwrites_nothing_newer_and_revives_nothing(shop, order_by, mode):
    source = {"format": "debezium", "merge": {"order_by": order_by}, "columns": {"day": "date from days"}}
    shop.set_up(destination={"if_table_exists": mode}, **source)
    shop.send([event("u", 1, 5, v="newer", version=2, day=1), event("u", 2, 6, v="x", version=1, day=1)])
    shop.send([event("d", 2, 7, version=0), event("d", 3, 8, version=0), tombstone(3)])
    shop.run_until_idle()
    path = shop.folder / "export.csv"
    path.write_text("id,v,version,day\n" + "".join(f"{key},export,1,2026-03-01\n" for key in (1, 2, 3, 4, 5)))
    arguments = ["apply", path, "--config", shop.config]
    assert "add --backfill" in run(*arguments, expect=1)
    assert "a newer change: 3" in run(*arguments, "--backfill")
    shop.send([event("u", 5, 1, v="lagging", version=2, day=1)])
    shop.run_until_idle()
    assert shop.values() == {1: "newer", 4: "export", 5: "lagging"}


def test_a_backfill_revives_no_truncated_row_and_takes_no_operations(shop):
    shop.set_up(where="v <> 'out'", **DEBEZIUM)
    shop.send([event("c", 1, 1, v="a"), truncate(2), event("c", 4, 3, v="kept")])
    shop.run_until_idle()
    (path := shop.folder / "export.jsonl").write_text(
        "\n".join(map(json.dumps, [{"id": 2, "v": "x"}, {"id": 3, "__op": "d"}, {"id": 4, "v": "out"}]))
    )
    assert "drop --backfill" in run("apply", path, "--config", shop.config, "--backfill")
    assert shop.values() == {4: "kept"}
    shop.succeed("resync", "orders", "--from", "latest", "--yes")
    path.write_text('{"id": 4, "v": "newer"}')
    assert "send a snapshot instead" in run("apply", path, "--config", shop.config, "--backfill", expect=1)


def run(*arguments, expect=0):
    result = in_process(*arguments)
    assert result.returncode == expect, result.stderr
    return result.stdout + result.stderr
