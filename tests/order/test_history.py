"""The rules of `if_table_exists: history` in which no sink has a part."""

from functools import partial

import polars as pl
import pytest
from deltalake import DeltaTable

from streamer.core.errors import PipelineError
from streamer.core.position import DAY_MS, now_ms
from tests.order.events import UNCHANGED, envelope, event, tombstone, truncate, versions
from tests.sinks.order_conformance import BY_AT, change
from tests.support.writing import record

DEBEZIUM = {"format": "debezium"}


@pytest.fixture
def keep(own):
    return partial(own, if_table_exists="history")


def arrived(at, value, offset=0):
    return record(value, {"id": 1})._replace(timestamp=at * 1000, offset=offset)


def test_three_changes_in_one_batch_are_three_versions_even_at_one_time(table, keep):
    keep(DEBEZIUM).write(
        *(event("u", 1, at, {"ts_ms": 7000}, v=v) for at, v in [(9, "a"), (10, "b"), (11, "c")])
    )
    assert versions(table, "v") == [("a", 7, 7), ("b", 7, 7), ("c", 7, None)]


@pytest.mark.parametrize("together", [False, True])
def test_times_never_run_backwards(table, keep, together):
    steps = [("c", 1, 50, "a"), ("u", 2, 60, "a"), ("u", 3, 40, "b"), ("d", 4, 70, None), ("c", 5, 65, "c")]
    sent = [event(op, 1, at, {"ts_ms": time * 1000}, v=v) for op, at, time, v in steps]
    owner = keep(DEBEZIUM)
    for batch in [sent] if together else zip(sent):
        owner.write(*batch)
    assert versions(table, "v") == [("a", 50, 60), ("b", 60, 70), ("c", 70, None)]


def test_flat_records_without_an_order_take_kafkas_time_and_their_arrival(table, keep):
    keep().write(arrived(5, {"op": "i", "id": 1, "v": "a"}), arrived(9, {"op": "u", "id": 1, "v": "b"}, 1))
    keep().write(arrived(7, {"op": "u", "id": 1, "v": "c"}, 2), arrived(12, None, 3))
    assert versions(table, "v") == [("a", 5, 9), ("b", 9, 9), ("c", 9, 12)]


def test_changes_of_one_order_are_versions_in_the_order_of_arrival(table, keep):
    keep(BY_AT).write(*(change("u", 1, 5, v=str(n)) for n in range(11)))
    keep(BY_AT).write(change("u", 1, 5, v="10"), change("u", 1, 5, v="11"))
    assert versions(table, "v") == [*((str(n), 5, 5) for n in range(11)), ("11", 5, None)]


def test_untracked_and_metadata_columns_change_in_place(table, keep):
    source = DEBEZIUM | {
        "derive": {"lsn": "_meta.source.lsn"},
        "merge": {"on": ["id"], "untracked": ["seen"]},
    }
    keep(source).write(event("c", 1, 1, v="a", seen=1))
    keep(source).write(event("u", 1, 5, v="a", seen=5), event("u", 1, 3, v="a", seen=3))
    assert versions(table, "v", "seen", "lsn") == [("a", 5, 5, 1, None)]


def test_a_misspelt_untracked_column_gets_a_warning(keep, caplog):
    keep(DEBEZIUM | {"merge": {"on": ["id"], "untracked": ["sen"]}}).write(event("c", 1, 1, seen=1))
    assert "`merge.untracked` names 'sen'" in caplog.text


def test_an_earlier_equal_change_moves_the_versions_start(table, keep):
    for at, v in [(15, "A"), (5, "A"), (12, "B"), (11, "B")]:
        keep(DEBEZIUM).write(event("u", 1, at, v=v))
    assert versions(table, "v") == [("A", 5, 11), ("B", 11, 15), ("A", 15, None)]


def test_a_late_insert_ends_at_the_delete_that_came_first(table, keep):
    keep(DEBEZIUM).write(event("d", 1, 7))
    keep(DEBEZIUM).write(event("c", 2, 8, v="x"), truncate(9))
    keep(DEBEZIUM).write(event("c", 1, 5, v="a"), event("c", 3, 6, v="b"))
    assert [versions(table, "v", id=id) for id in (1, 2, 3)] == [[("a", 5, 7)], [("x", 8, 9)], [("b", 6, 9)]]


def test_a_closed_version_stays_closed_once_its_delete_is_forgotten(table, keep, monkeypatch):
    keep(DEBEZIUM).write(
        event("c", 1, 1, v="a"), event("d", 1, 5), event("c", 1, 9, v="a"), event("d", 1, 12)
    )
    monkeypatch.setattr("streamer.pipeline.memory.now_ms", lambda: now_ms() + 31 * DAY_MS)
    keep(DEBEZIUM).write(event("u", 1, 7, v="b"))
    assert versions(table, "v") == [("a", 1, 5), ("b", 7, 9), ("a", 9, 12)]


def test_a_key_change_closes_one_key_and_opens_the_other_with_its_values(table, keep):
    moved = record(envelope("u", 5, {"id": 2, "big": UNCHANGED}) | {"before": {"id": 1}}, {"id": 2})
    keep(DEBEZIUM).write(event("c", 1, 1, big="old"), event("u", 1, 2, big="kept"))
    keep(DEBEZIUM).write(moved)
    keep(DEBEZIUM).write(event("d", 2, 6), event("c", 1, 7, big="another"), moved)
    assert versions(table, "big") == [("old", 1, 2), ("kept", 2, 5), ("another", 7, None)]
    assert versions(table, "big", id=2) == [("kept", 5, 6)]


def test_no_value_carries_across_a_delete(table, keep):
    owner = keep(DEBEZIUM)
    owner.write(event("c", 1, 1, big="x"), event("d", 1, 2, big="x"), event("c", 1, 3, big=UNCHANGED))
    assert versions(table, "big") == [("x", 1, 2), (None, 3, None)]
    assert owner.plan.lost_values == 1


def test_a_tombstones_time_of_arrival_delays_no_later_version(table, keep):
    keep(DEBEZIUM).write(event("c", 1, 1, v="a"), event("d", 1, 2))
    keep(DEBEZIUM).write(tombstone(1), tombstone(2), event("c", 1, 3, v="b"), event("c", 2, 4, v="c"))
    assert versions(table, "v") + versions(table, "v", id=2) == [("a", 1, 2), ("b", 3, None), ("c", 4, None)]


def test_a_row_that_leaves_the_filter_is_closed(table, keep):
    source = DEBEZIUM | {"where": "v <> 'out'"}
    keep(source).write(event("c", 1, 1, v="a"), event("u", 1, 2, v="out"), event("u", 1, 3))
    keep(source).write(event("u", 7, 3))
    keep(source).write(event("u", 1, 4, v="b", w=1))
    keep(source).write(event("u", 1, 5, w=2))
    assert versions(table, "v") == [("a", 1, 2), ("b", 4, None)]


def test_nested_values_and_nan_are_compared_by_value(table, keep):
    def sent(at, items):
        rows = pl.DataFrame([change("u", 1, at, items=items, real=float("nan"), part={"a": [1]})])
        return rows.with_columns(pl.Series("pairs", [{"k": 1}], pl.Map(pl.String, pl.Int64)))

    source = {"merge": BY_AT["merge"] | {"untracked": ["at"]}}
    for at, items in [(1, [1]), (2, [1]), (3, [1, None])]:
        keep(source).write(sent(at, items))
    assert versions(table, "items") == [([1], 1, 3), ([1, None], 3, None)]


def test_bytes_can_be_the_time_and_a_key_can_be_untracked(table, keep):
    source = {"merge": BY_AT["merge"] | {"untracked": ["at", "id"]}}
    for at, v in [(b"\1", "A"), (b"\3", "A"), (b"\2", "B")]:
        keep(source).write(pl.DataFrame([change("u", 1, at, v=v)]))
    assert versions(table, "v") == [("A", b"\1", b"\2"), ("B", b"\2", b"\3"), ("A", b"\3", None)]


def test_a_transaction_that_spanned_a_snapshot_adds_nothing_after_the_next(table, keep):
    first = event("u", 1, 80, {"sequence": '[null,"80"]', "ts_ms": 99_000}, v="b")
    for sent in (event("r", 1, 100, v="a"), first, event("r", 1, 500, v="b"), first):
        keep(DEBEZIUM).write(sent)
    assert versions(table, "v") == [("a", 100, 100), ("b", 100, None)]


def test_columns_are_added_and_the_times_widen_with_theirs(table, keep):
    keep(BY_AT).write(pl.DataFrame([change("u", 1, 1, v="a")], schema_overrides={"at": pl.Int32}))
    keep(BY_AT, schema_evolution="update").write(pl.DataFrame([change("u", 1, 2**40, v="a", w=1)]))
    assert versions(table, "w") == [(None, 1, 2**40), (1, 2**40, None)]


@pytest.mark.parametrize("write_mode", ["copy_on_write", "merge_on_read"])
def test_a_batch_in_order_reads_no_closed_version(table, keep, write_mode, tmp_path):
    keep(DEBEZIUM, write_mode=write_mode).write(event("c", 1, 1, v="a"), event("u", 1, 2, v="b"))
    (closed,) = (tmp_path / "orders" / "_current=false").iterdir()
    content = closed.read_bytes()
    closed.write_bytes(b"")
    keep(DEBEZIUM, write_mode=write_mode).write(event("u", 1, 3, v="c"), event("c", 2, 4, v="d"))
    closed.write_bytes(content)
    assert versions(table, "v") == [("a", 1, 2), ("b", 2, 3), ("c", 3, None)]
    assert DeltaTable(table.path).metadata().partition_columns == ["_current"]


@pytest.mark.parametrize(
    ("first", "then"), [("merge", "history"), ("history", "merge"), ("history", "append")]
)
def test_a_history_and_another_mode_never_share_a_table(own, first, then):
    own(DEBEZIUM, if_table_exists=first).write(event("c", 1, 1, v="a"))
    owner = own(DEBEZIUM, if_table_exists=then)
    for step in (partial(owner.write, event("u", 1, 2, v="b")), owner.writer.adopt_settings):
        with pytest.raises(PipelineError, match="choose another `table`"):
            step()


def test_someone_elses_rows_are_not_taken_for_versions(table, keep):
    table.create(pl.DataFrame({"id": [1], "v": ["a"]}))
    with pytest.raises(PipelineError, match="--backfill"):
        keep(DEBEZIUM).write(event("u", 1, 2, v="b"))


def test_an_empty_table_that_was_made_beforehand_is_filled(table, keep):
    table.create(pl.DataFrame(schema={"id": pl.Int64, "v": pl.String}))
    keep(DEBEZIUM).write(event("u", 1, 2, v="b"))
    keep(DEBEZIUM).write(event("u", 1, 3, v="c"))
    assert versions(table, "v") == [("b", 2, 3), ("c", 3, None)]


def test_a_source_column_may_not_have_the_name_of_a_historys_own(keep):
    with pytest.raises(PipelineError, match="'_current', which Streamer also writes"):
        keep(DEBEZIUM).write(event("c", 1, 1, _current=True))
