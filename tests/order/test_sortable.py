"""The texts that tables store as orders."""

import random
from datetime import UTC, date, datetime, time
from decimal import Decimal

import polars as pl
import pytest

from streamer.types.sortable import joined, key_texts, sortable

rng = random.Random(3)
ASCENDING = {
    "integers": pl.Series([-(2**63), -100, -99, -1, 0, 1, 9, 10, 2**63 - 1]),
    "unsigned": pl.Series([0, 2**64 - 1], dtype=pl.UInt64),
    "decimals": pl.Series(
        map(Decimal, ["-10.50", "-10.25", "-0.01", "0", "0.01", "9.99", "10", "10.1", "100"])
    ),
    "doubles": pl.Series([-1e40, -2.5, -1e-300, 0.0, 5e-324, 1e-7, 0.1, 3.0, 1e21, 1e51]),
    "random": pl.Series(sorted(rng.uniform(-1, 1) * 10 ** rng.randrange(-9, 20) for _ in range(300))),
    "dates": pl.Series([date(1, 1, 1), date(1969, 12, 31), date(1970, 1, 1), date(9999, 12, 31)]),
    "instants": pl.Series([datetime(1969, 1, 1, tzinfo=UTC), datetime(2026, 1, 1, 0, 0, 0, 1, UTC)]),
    "times": pl.Series([time(0), time(9), time(10)]),
    "flags": pl.Series([False, True]),
    "texts": pl.Series(["", " ", "a", "a ", "a,b", "ab", "é", "😀"]),
    "bytes": pl.Series([b"", b"\0", b"\0\0", b"\xff"]),
}


@pytest.mark.parametrize("name", ASCENDING)
def test_texts_sort_as_their_values_do_alone_and_in_turn(name):
    values = ASCENDING[name]
    pairs = pl.DataFrame({"a": values}).join(pl.DataFrame({"b": values.head(9)}), how="cross").sort("a", "b")
    for texts in (sortable(values), joined(map(sortable, pairs))):
        assert texts.to_list() == sorted(set(texts))


def test_the_stored_form_is_the_same_after_any_widening():
    types = (pl.Int16, pl.Int64, pl.Decimal(12, 0), pl.Decimal(38, 4), pl.Float64)
    assert {tuple(sortable(pl.Series([0, 7, 120]).cast(dtype))) for dtype in types} == {("A0", "A7", "C120")}
    assert len({sortable(pl.Series([-120]).cast(dtype)).item() for dtype in types}) == 1
    day = pl.Series([date(2026, 3, 1)])
    assert sortable(day).item() == sortable(day.cast(pl.Datetime("us"))).item() == "P1772323200000000"


def test_what_has_no_order_is_null_but_still_a_key():
    values = pl.Series([None, float("nan"), float("inf"), 1e60, 1e61])
    assert sortable(values).null_count() == 5
    assert key_texts(values.to_frame()).n_unique() == 5
