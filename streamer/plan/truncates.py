"""A truncate that does not empty the table becomes a delete of each row that it concerns."""

from collections.abc import Callable, Sequence

import polars as pl

from streamer.core.changes import OP, OP_TYPE, ORIGIN, Op
from streamer.core.errors import PipelineError
from streamer.plan.fit_parts import WRITES

TRUNCATES = pl.col(OP).eq_missing(Op.TRUNCATE.value)


def truncate_of_one_among_many() -> PipelineError:
    return PipelineError(
        "One of the combined topics' source tables was truncated, and its rows cannot be removed alone: that "
        "takes a standard merge whose key tells the topics apart. Set `on_truncate: ignore` to keep them."
    )


def truncates_as_deletes(
    frame: pl.DataFrame,
    keys: Sequence[str],
    scope: Sequence[str],
    live_keys: Callable[[pl.DataFrame], pl.DataFrame],
    *,
    in_any_order: bool = False,
) -> pl.DataFrame:
    """A truncate concerns the rows that agree with it in the key columns `scope`, which may be none.

    `live_keys` gives the stored keys for a frame of those columns. With `in_any_order`, a truncate has an
    order of its own, so it concerns the batch's rows whether they came before or after it.
    """
    changes, truncates = frame.filter(~TRUNCATES), frame.filter(TRUNCATES)
    deletes = []
    for own in truncates.partition_by(scope) if scope else [truncates]:
        within = own.head(1).select(scope)
        written = changes.filter(WRITES).select(ORIGIN, *keys)
        if scope:
            written = written.join(within, scope, "semi", nulls_equal=True)
        standing, since = [live_keys(within).select(keys)], -1
        everything = [*standing, written.select(keys)]
        for truncate in own.drop(keys).iter_slices(1):
            at = truncate[ORIGIN].item()
            standing = list(everything) if in_any_order else standing
            standing.append(written.filter(pl.col(ORIGIN).is_between(since, at)).select(keys))
            deletes.append(pl.concat(standing).unique(maintain_order=True).join(truncate, how="cross"))
            standing, since = [], at
    rows = pl.concat(deletes).with_columns(pl.lit(Op.DELETE.value, OP_TYPE).alias(OP))
    return pl.concat([changes, rows.select(changes.columns)]).sort(ORIGIN, maintain_order=True)
