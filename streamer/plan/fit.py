"""Fitting batches to a table: one frame in its names and types, less the records that cannot land."""

from collections.abc import Mapping, Sequence

import polars as pl

from streamer.core.changes import (
    OP,
    OP_TYPE,
    ORIGIN,
    Fault,
    Op,
    Rejection,
    Rejections,
    TypedBatch,
    flagged_columns,
    unchanged_flag,
)
from streamer.core.errors import PipelineError
from streamer.plan import key_forms, schema
from streamer.plan.fit_columns import check_width, choose_columns, mark_untyped_parts
from streamer.plan.fit_order import alike_together, in_order
from streamer.plan.fit_parts import Fitted, Part, Target, without_origins
from streamer.plan.misfits import misfit
from streamer.plan.schema import SchemaChange
from streamer.types.casts import cast_exact, misfits
from streamer.types.columns import Column


def fit(batches: Sequence[TypedBatch], target: Target, refused: Mapping[int, Rejection] = {}) -> Fitted:
    batches, rejected = alike_together(batches), Rejections(refused)
    while True:
        parts = [Part(batch, target, rejected) for batch in batches]
        fitted = _fit_parts(
            [part for part in parts if part.frame.height] or ([] if rejected else parts), target
        )
        rejected |= fitted.rejected
        if not fitted.incomplete:
            for name in fitted.newcomers:
                schema.check_spelling(name, fitted.unmatched)
            fitted.rejected = rejected
            return fitted


def _fit_parts(parts: list[Part], target: Target) -> Fitted:
    fitted = Fitted(change=SchemaChange(creates=target.columns is None))
    for part in parts:
        _check_names(part, fitted)
        _check_keys(part, fitted)
    if fitted.rejected:
        # Their values must not be judged, so the others are fitted afresh.
        fitted.incomplete = True
        return fitted
    choose_columns(parts, target, fitted)
    check_width(parts, target, fitted)
    if fitted.rejected:
        fitted.incomplete = True
        return fitted
    frames = [_no_rows(fitted), *(_convert(part, fitted) for part in parts)]
    if not (fitted.rejected and (fitted.change or fitted.newcomers)):
        _check_key_forms(parts, target, fitted)
    if fitted.rejected and (fitted.change or fitted.newcomers):
        # A bad record must leave no trace, such as a column that only it had.
        fitted.keep_certain_rejections()
        fitted.incomplete = True
        return fitted
    keys = [] if target.deletes_carry_data else [fitted.columns.get(key) for key in target.keys]
    frame, fitted.tombstones = in_order(
        [without_origins(frame, fitted.rejected) for frame in frames],
        [key.name for key in keys if key] if all(keys) else [],
        target.tombstones,
    )
    fitted.frame = frame.with_columns(
        frame[unchanged_flag(name)].fill_null(False) for name in flagged_columns(frame)
    )
    if fitted.change or target.awaited:
        mark_untyped_parts(parts, target, fitted)
    return fitted


def lacks_value(column: Column) -> str:
    return f"column {column.name!r} is NOT NULL and has no value; send one, or drop the constraint"


def _no_rows(fitted: Fitted) -> pl.DataFrame:
    types = {column.name: column.dtype for column in fitted.columns.values()}
    return pl.DataFrame(schema={ORIGIN: pl.Int64, OP: OP_TYPE, **types})


def _check_names(part: Part, fitted: Fitted) -> None:
    """Fold columns that the destination cannot tell apart into one, unless a record has both."""
    for identity, names in part.names.items():
        # Once the table has had rows, a stray field is one record's fault and not the settings'.
        if identity in part.target.own and part.target.known and names[0] in part.inferred:
            flag = unchanged_flag(names[0])
            has_it = part.origins.filter(~part.frame[flag]) if flag in part.present else part.origins
            reason = f"Streamer itself writes the column {names[0]!r}; rename or exclude the field"
            fitted.rejected.add(has_it, Fault.BAD_NAME, reason)
        if len(names) == 1:
            continue
        reason = (
            f"the columns {' and '.join(map(repr, names))} are one column in the destination; "
            "rename one at the source or leave it out with `exclude_columns`"
        )
        flags = [unchanged_flag(name) for name in names]
        if not part.present.issuperset(flags):
            if any(name not in part.inferred and part.frame[name].dtype != pl.Null for name in names):
                raise PipelineError(f"Several incoming columns match one name: {reason}.")
            part.frame = part.frame.with_columns(
                pl.lit(False).alias(flag) for flag in flags if flag not in part.present
            )
        sent = part.frame.select(pl.sum_horizontal(~pl.col(flag) for flag in flags)).to_series()
        fitted.rejected.add(part.origins.filter(sent > 1), Fault.BAD_NAME, reason)
        part.frame = _fold(part.frame, names, flags)
        part.names[identity], part.present = names[:1], set(part.frame.columns)


def _fold(frame: pl.DataFrame, names: list[str], flags: list[str]) -> pl.DataFrame:
    columns = [frame[name] for name in names]
    dtypes = {column.dtype for column in columns} - {pl.Null()}
    dtype = dtypes.pop() if len(dtypes) == 1 else pl.String()
    return frame.with_columns(
        pl.coalesce(cast_exact(column, dtype) for column in columns).alias(names[0]),
        pl.all_horizontal(flags).alias(flags[0]),
    ).drop(*names[1:], *flags[1:])


def _check_keys(part: Part, fitted: Fitted) -> None:
    keyed = part.frame[OP].ne_missing(Op.TRUNCATE.value)
    all_null = keyed.clone()
    for key in part.target.keys:
        lacking = part.unchanged(key) if key in part.names else keyed
        if lacking is not None:
            reason = f"the key column {key!r} is missing"
            fitted.rejected.add(part.origins.filter(lacking), Fault.NO_KEY, reason, key)
        if key not in part.names:
            return
        all_null &= part.column(key).is_null()
    if part.target.keys:
        reason = f"the key ({', '.join(part.target.keys)}) is null"
        fitted.rejected.add(part.origins.filter(all_null), Fault.BAD_KEY, reason)


def _check_key_forms(parts: list[Part], target: Target, fitted: Fitted) -> None:
    for identity in target.keys:
        if column := fitted.columns.get(identity):
            sent = filter(None, (part.json_keys(identity, fitted.rejected) for part in parts))
            seen = list(target.key_forms.get(identity, ()))
            found = [key_forms.forms_of(keys, dtype, column, seen) for keys, dtype in sent]
            for origins, reason in key_forms.check(found, seen, column):
                fitted.rejected.add(origins, Fault.BAD_KEY, reason, column.name)
            if seen:
                fitted.key_forms[identity] = tuple(seen)


def _convert(part: Part, fitted: Fitted) -> pl.DataFrame:
    result = [part.origins, part.frame[OP]]
    only_deletes = not part.writes.any()
    for identity, column in fitted.columns.items():
        if only_deletes and identity not in part.names:
            continue
        unchanged = part.unchanged(identity)
        if identity in part.names:
            values = _convert_column(part, identity, column, fitted)
        else:
            values = pl.Series([], dtype=column.dtype).clear(part.frame.height)
        result.append(values.alias(column.name))
        if unchanged is not None and unchanged.any():
            result.append(unchanged.alias(unchanged_flag(column.name)))
        if not column.nullable and values.has_nulls():
            # An update may leave the value out, but a new row needs one.
            nulls = values.is_null() & part.writes
            if unchanged is not None:
                nulls &= ~(unchanged & part.frame[OP].eq_missing(Op.UPDATE.value))
            fitted.rejected.add(part.origins.filter(nulls), Fault.BAD_VALUE, lacks_value(column), column.name)
    return pl.DataFrame(result)


def _convert_column(part: Part, identity: str, column: Column, fitted: Fitted) -> pl.Series:
    before = part.column(identity)
    after = cast_exact(before, column.dtype)
    counts = part.counts(identity)

    def reject(bad: pl.Series, problem: str) -> None:
        remedy = "fix the record or change the column"
        if not part.target.evolve:
            remedy += " (`schema_evolution: update` widens columns where it can)"
        fitted.rejected.add(
            part.origins.filter(bad if counts is None else bad & counts),
            Fault.BAD_VALUE,
            f"{problem}; {remedy}",
            column.name,
        )

    if after.null_count() > before.null_count():
        meant = part.inferred.get(before.name, before.dtype)
        reject(misfits(before, after), misfit(before.dtype, meant, column))
    if unfit := part.target.rules.unfit(column, after):
        reject(*unfit)
        after = after.zip_with(~unfit[0], after.clear(len(after)))
    if column.max_length is not None:
        too_long = (schema.lengths(after) > column.max_length).fill_null(False)
        reject(too_long, f"a value is longer than the {column.max_length} that column {column.name!r} holds")
        after = after.zip_with(~too_long, after.clear(len(after)))
    return after
