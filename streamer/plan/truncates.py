"""What a truncate does: it empties the table, or becomes a delete of each row that it concerns."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import polars as pl

from streamer.core.changes import (
    OP,
    OP_TYPE,
    ORDER,
    ORIGIN,
    Op,
)
from streamer.core.errors import PipelineError
from streamer.plan.fit_parts import WRITES
from streamer.plan.standing import Admitted, Standing
from streamer.types.sortable import key_texts

TRUNCATES = pl.col(OP).eq_missing(Op.TRUNCATE.value)


def truncate_of_one_among_many() -> PipelineError:
    return PipelineError(
        "One of the combined topics' source tables was truncated, and its rows cannot be removed alone: that "
        "takes a standard merge whose key tells the topics apart. Set `on_truncate: ignore` to keep them."
    )


def after_truncates(table: Standing, frame: pl.DataFrame, *, ordered: bool) -> tuple[pl.DataFrame, bool]:
    is_truncate = frame[OP].eq_missing(Op.TRUNCATE.value)
    if not is_truncate.any():
        return frame, False
    if table.source.on_truncate == "ignore":
        return frame.filter(~is_truncate), False
    if table.source.combines_topics and not (table.strategy.needs_operation and table.recipe.topic_keys):
        raise truncate_of_one_among_many()
    ordered |= table.strategy.order_by == "source" and not frame[ORDER].filter(is_truncate).has_nulls()
    if table.source.on_truncate is None and not (ordered and table.strategy.is_keyed):
        why = (
            "a change log has no row that could say so"
            if ordered
            else "its topic has several partitions, so the truncate's place in the order is unknown"
        )
        raise PipelineError(
            f"The source table was truncated, and {why}. Set `on_truncate: apply` to empty the table "
            "where the truncate is read, or `on_truncate: ignore` to keep its rows."
        )
    if _keeps_other_rows(table) or table.strategy.order_by is not None:
        return frame, False
    return frame.slice(is_truncate.arg_true()[-1] + 1), True


def with_deletes(table: Standing, admitted: Admitted) -> Admitted:
    frame, keys, scope, lookup = admitted.frame, admitted.keys, admitted.scope, admitted.lookup
    if is_placed := table.strategy.order_by == "source":
        frame = frame if table.replay else _without_repeats(table, frame, scope)
        if not frame.select(TRUNCATES.any()).item():
            return replace(admitted, frame=frame)
        own = frame.filter(TRUNCATES, pl.col(ORDER).is_not_null())
        admitted = replace(admitted, truncates=own)
        if not own.height or own.select(pl.col(ORDER).min() <= table.newest.order).item():
            lookup = admitted.all_versions
        elif not _keeps_other_rows(table):
            # No stored row is newer, so none needs to be read.
            admitted = replace(admitted, truncate=True, lookup=None, all_versions=None)
            lookup = None
    if not keys:
        return replace(admitted, frame=frame.filter(~TRUNCATES))
    others = [key for key in keys if key not in scope]

    def stored_keys(within: pl.DataFrame) -> pl.DataFrame:
        # A replay has the later records of its own keys, and of no others.
        return lookup(within, others) if lookup and not table.replay else frame.clear()

    deletes = truncates_as_deletes(frame, keys, scope, stored_keys, in_any_order=is_placed)
    return replace(admitted, frame=deletes)


def _without_repeats(table: Standing, frame: pl.DataFrame, scope: Sequence[str]) -> pl.DataFrame:
    """A truncate that is sent again would tie with the rows that have come since without an order."""
    ordering = table.position.ordering
    known = [f"{truncate.order} {truncate.scope}" for truncate in (ordering.truncates if ordering else ())]
    names = frame[ORDER] + " " + (key_texts(frame.select(scope)) if scope else "")
    return frame.filter(~(TRUNCATES & names.is_in(known).fill_null(False)))


def _keeps_other_rows(table: Standing) -> bool:
    return table.strategy.keeps_deleted_rows or table.source.combines_topics or bool(table.replay)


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
