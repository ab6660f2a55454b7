"""The kernel writes what the slow way does, and leaves to that one what it does not know."""

import random

import polars as pl
import pytest

from streamer.decode import positions

ODD = ['["+5","1"]', '["1e3"]', '["99999999999999999999","1"]', '["9223372036854775807","1"]', '["é"]']
PLAIN = [None, "", '"', '["', '[""]', '["12', "[null,null]", '["007","1"]']


@pytest.mark.parametrize("odd", [None, *ODD])
def test_both_ways_agree(odd, monkeypatch):
    rng = random.Random(5)

    def number():
        return rng.choice([0, 9, 10, 10**17, 10**18 - 1, rng.randrange(10 ** rng.randrange(1, 19))])

    sequences = [*(f'["{number()}","{number()}"]' for _ in range(2000)), *PLAIN * 20, odd]
    lsns = [rng.choice([None, 1, 2**63 - 1, number(), number()]) for _ in sequences]
    fields = {"lsn": pl.Series(lsns), "sequence": pl.Series(sequences)}
    is_snapshot = pl.Series([rng.random() < 0.2 for _ in lsns])
    assert (positions._postgres_quickly(*fields.values(), is_snapshot) is None) == (odd is not None)
    quick = positions._postgres(fields.get, is_snapshot)
    monkeypatch.setattr("streamer.kernels.FEWEST_RECORDS", 10**9)
    assert quick.to_list() == positions._postgres(fields.get, is_snapshot).to_list()
