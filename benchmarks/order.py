"""What order and history cost."""

import shutil
import statistics
import time
from dataclasses import replace

import numpy as np
import polars as pl

from benchmarks import rows
from benchmarks.entrants import Streamer
from benchmarks.race import MERGE_ON_READ
from benchmarks.turns import Target, compare, verdict
from benchmarks.workload import MEDIUM, digest
from streamer.config.destinations import delta, iceberg
from streamer.config.source import SourceSettings
from streamer.core.memory import tune_memory
from streamer.pipeline.writer import Writer

_BATCH, _LOAD = 10_000, 500_000
_HISTORIES = {
    "Delta, merge_on_read": lambda **settings: delta.Settings(write_mode="merge_on_read", **settings),
    "Delta, copy_on_write": delta.Settings,
    "Iceberg": iceberg.Settings,
}


def order(arena, runs):
    """`order_by: source` and an order column, against arrival."""
    ordered = [
        Streamer(name=f"order_by: {by}", pipeline={"merge": {"order_by": by}})
        for by in ("source", ["updated_at"])
    ]
    compare(
        arena, replace(MEDIUM, sequences=True), "avro", runs, [MERGE_ON_READ, *ordered], [Target(0.75)] * 2
    )


def history(arena, runs):
    """One batch into a history of 10 million versions, against one of 1 million."""
    tune_memory()
    million = round(10**6 * arena.scale)
    shapes = [(million // 2, 2), (million // 2, 20), (5 * million, 2)]
    for name, settings in _HISTORIES.items():
        print(f"{name}: batches of {_BATCH:,} scattered updates", flush=True)
        histories = [_History(settings, arena.new_path("history"), *shape) for shape in shapes]
        # The first batch also indexes the keys.
        seconds = [[each.timed_batch() for each in histories] for _ in range(1 + 5 * runs)][1:]
        medians = list(map(statistics.median, zip(*seconds, strict=True)))
        for each, median in zip(histories, medians, strict=True):
            ratio = median / medians[0]
            against = f"  {ratio:.2f}x{verdict('2x', ratio <= 2)}" if each is not histories[0] else ""
            print(f"  {each.keys:>9,} keys of {each.depth:>2} versions: {median:.3f} s{against}", flush=True)
            each.check_and_remove()


class _History:
    def __init__(self, settings, path, keys, depth):
        self.keys, self.depth, self._path = keys, depth, path
        source = SourceSettings.model_validate({"merge": {"on": ["id"], "order_by": ["updated_at"]}})
        self._writer = Writer(settings(table=str(path), if_table_exists="history"), source)
        self._writer.load()
        self._decoder, self._random = self._writer.decoder(), np.random.default_rng(1)
        self._latest, self._count = np.zeros(keys, np.int64), 0
        for start in range(0, keys * depth, _LOAD):
            self._commit(self._decoded(np.arange(start, min(start + _LOAD, keys * depth)) % keys))

    def timed_batch(self):
        decoded = self._decoded(self._random.integers(self.keys, size=_BATCH))
        started = time.perf_counter()
        self._commit(decoded)
        return time.perf_counter() - started

    def check_and_remove(self):
        self._writer.close()
        if self._writer.destination.type == "delta":
            table = pl.scan_delta(str(self._path))
        else:
            from pyiceberg.table import StaticTable

            table = pl.DataFrame(StaticTable.from_metadata(str(self._path)).scan().to_arrow()).lazy()
        expected = rows.narrow(np.arange(self.keys), self._latest)
        current = table.filter("_current").select(expected.columns).cast(expected.schema).collect()
        if table.select(pl.len()).collect().item() != self._count or digest([current]) != digest([expected]):
            raise AssertionError(f"{self._path} is wrong")
        shutil.rmtree(self._path)

    def _decoded(self, keys):
        serials = self._count + np.arange(len(keys))
        self._latest[keys], self._count = serials, self._count + len(keys)
        return self._decoder.decode_frame(rows.narrow(keys, serials).with_columns(op=pl.lit("u")))

    def _commit(self, decoded):
        self._writer.commit(self._writer.plan(decoded, "bench"), "bench")
        self._writer.maintain()
