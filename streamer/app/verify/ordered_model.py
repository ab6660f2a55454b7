"""What an order makes of changes. It takes each record's order as given, and shares nothing else."""

from collections.abc import Sequence

import polars as pl

from streamer.core.changes import (
    IF_PRESENT,
    ON_ARRIVAL,
    OP,
    OP_TYPE,
    ORDER,
    ORIGIN,
    RESERVED_PREFIX,
    TIME,
    Op,
    flagged_columns,
    unchanged_flag,
)

TOMBSTONE, LATE, _ROW, _OPENS, _VERSION = (
    f"{RESERVED_PREFIX}{name}" for name in ("tombstone", "late", "row", "opens", "version")
)
# The nth version of its key.
NUMBER = "version"
_DELETES = pl.col(OP).eq_missing(Op.DELETE.value)


def with_truncates(
    changes: pl.DataFrame, truncates: pl.DataFrame, keys: Sequence[str], scope: Sequence[str]
) -> pl.DataFrame:
    """A truncate deletes every key where it arrives, also those that are first seen later."""
    if not truncates.height:
        return changes
    own, every_key = truncates.select(*scope, ORIGIN, ORDER, TIME, ON_ARRIVAL), changes.select(keys).unique()
    deletes = every_key.join(own, scope) if scope else every_key.join(own, how="cross")
    deletes = deletes.with_columns(pl.lit(Op.DELETE.value, OP_TYPE).alias(OP))
    return pl.concat([changes, deletes], how="diagonal").sort(ORIGIN, maintain_order=True)


def with_lateness(changes: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """`ORDER` becomes a rank. `changes` are all that their keys have had, as they arrived."""
    repeats = pl.col(TOMBSTONE).eq_missing(True) & _DELETES.shift(fill_value=True).over(keys)
    changes = changes.filter(~repeats).with_columns(pl.col(ORDER).fill_null("").rank("dense"))
    newest = pl.col(ORDER).cum_max().over(keys)
    return changes.with_columns(
        ((pl.col(ORDER) < newest) & ~pl.col(ON_ARRIVAL)).alias(LATE),
        pl.when(ON_ARRIVAL).then(newest).otherwise(ORDER).alias(ORDER),
    )


def versions(
    changes: pl.DataFrame, keys: Sequence[str], tracked: Sequence[str], start: str, end: str
) -> pl.DataFrame:
    """`changes` are as `with_lateness` gives them."""
    steps = changes.sort(ORDER, maintain_order=True)
    if IF_PRESENT in steps:
        is_certain = pl.col(IF_PRESENT).ne_missing(True)
        steps = steps.filter(is_certain | pl.when(is_certain).then(~_DELETES).forward_fill().over(keys))
    steps = steps.with_row_index(_ROW)
    steps = steps.with_columns(pl.when(~_DELETES).then(name) for name in tracked)
    for name in set(flagged_columns(steps)).intersection(tracked):
        sends = pl.col(unchanged_flag(name)).ne_missing(True) | _DELETES
        for gives, takes in ((sends & ~pl.col(LATE), ~pl.col(LATE)), (sends | ~pl.col(LATE), pl.col(LATE))):
            giver = pl.when(gives).then(_ROW).forward_fill().over(keys)
            steps = steps.with_columns(pl.when(takes).then(pl.col(name).gather(giver)).otherwise(name))
    alters = pl.any_horizontal(False, *(pl.col(name).ne_missing(pl.col(name).shift()) for name in tracked))
    had_no_row = _DELETES.shift(fill_value=True)
    rank = pl.col(TIME).rank("dense")
    steps = steps.with_columns(
        (~_DELETES & (had_no_row | alters)).over(keys).alias(_OPENS), rank.alias(_VERSION)
    )
    latest = pl.col(_VERSION).cum_max().forward_fill().over(keys)
    steps = steps.with_columns(pl.col(TIME).drop_nulls().unique().sort().gather(latest - 1).alias(start))
    bounds = steps.filter(pl.col(_OPENS) | _DELETES).with_columns(
        pl.col(start).shift(-1).over(keys).alias(end)
    )
    return numbered(bounds.filter(_OPENS).select(*keys, *tracked, start, end), keys)


def numbered(rows: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    name = NUMBER if NUMBER not in rows.columns else _VERSION
    return rows.with_columns(pl.int_range(1, pl.len() + 1).over(keys).alias(name))
