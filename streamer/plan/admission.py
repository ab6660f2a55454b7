"""Deciding which of a batch's records can land in a table, and giving them its names and types."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import zip_longest

import polars as pl

from streamer.config.destinations.base import Destination
from streamer.config.source import SourceSettings
from streamer.core.changes import (
    EVICTED,
    IF_PRESENT,
    ON_ARRIVAL,
    OP,
    ORDER,
    ORIGIN,
    ChangeBatch,
    Fault,
    Op,
    Rejection,
    Rejections,
)
from streamer.core.errors import REBUILD, PipelineError, SettingsChanged
from streamer.core.position import Position
from streamer.core.position_parts import Newest, Ordering
from streamer.plan import document_ids, key_forms
from streamer.plan.fit import fit
from streamer.plan.fit_parts import Fitted, Target
from streamer.plan.key_changes import Lookup
from streamer.plan.old_keys import check_old_keys
from streamer.plan.order import eras
from streamer.plan.stored_settings import StoredSettings, null_keys
from streamer.plan.strategies.base import WriteStrategy
from streamer.plan.truncates import TRUNCATES, truncate_of_one_among_many, truncates_as_deletes
from streamer.shape.recipe import Recipe
from streamer.types.casts import cast_exact
from streamer.types.columns import Column, ColumnRules
from streamer.types.sortable import kind_of
from streamer.types.widening import describe


@dataclass(frozen=True)
class Replay:
    """A batch of dead letters. Its other records are their keys' later ones, or those of `earlier`."""

    # The origins of the letters, and of records that only tell whether a letter was late when it came.
    letters: Collection[int]
    earlier: Collection[int] = ()
    # The later records cannot be made again, so the letters land by their order alone.
    alone: bool = False


@dataclass(frozen=True)
class Admitted:
    fitted: Fitted
    # The changes after the last truncate.
    frame: pl.DataFrame
    truncate: bool
    # The key as the source names it, and as the table does.
    key_names: tuple[str, ...]
    keys: tuple[str, ...]
    # In the types that the table is about to have. None: no stored row counts.
    lookup: Lookup | None
    # The position, with what these records show of the source's keys.
    position: Position
    # The same as `lookup`, but it gives closed versions and flagged rows too.
    all_versions: Lookup | None = None
    # The truncates that have an order of their own, and the key columns that tell which rows each concerns.
    truncates: pl.DataFrame = field(default_factory=pl.DataFrame)
    scope: tuple[str, ...] = ()


@dataclass(frozen=True)
class Admission:
    """For one table as it stands now."""

    source: SourceSettings
    destination: Destination
    strategy: WriteStrategy
    rules: ColumnRules
    columns: Sequence[Column] | None
    position: Position
    # With a frame of no columns, it gives all rows.
    lookup: Lookup
    replay: Replay | None = None

    @cached_property
    def recipe(self) -> Recipe:
        return Recipe(self.source)

    def admit(self, decoded: ChangeBatch, refused: Rejections, *, ordered: bool, whole: bool) -> Admitted:
        """`refused` has the records that are already known to be bad."""
        if decoded.batches or decoded.rejected:
            self._check_stored_settings(decoded, whole=whole)
        numeric_ids, mixed_ids = self._check_document_ids(decoded)
        refused, is_keyed = Rejections(mixed_ids | refused), self.strategy.is_keyed
        key_names, source_key = self._key_names(decoded), self._source_key(decoded)
        self._check_keys(decoded, key_names)
        self._check_backfill(decoded)
        position = self.position.replace(numeric_ids=numeric_ids, source_key=source_key)
        while True:
            fitted = fit(decoded.batches, self._target(key_names if is_keyed else (), decoded), refused)
            frame, stamped, unordered = self._stamped(fitted, decoded)
            if unordered:
                refused |= unordered
                continue
            frame, truncate = self._after_truncates(frame, ordered=ordered)
            keys, own_key = self._stored_names(fitted, key_names), self._stored_names(fitted, source_key)
            for column in fitted.columns.values():
                if is_keyed and column.name in keys and column.dtype.is_nested():
                    raise PipelineError(
                        f"The key column {column.name!r} is a {describe(column.dtype)}, which is no key. "
                        "Choose another in `merge.on`, or make it text: "
                        f"`columns: {{{column.name}: string}}`."
                    )
            has_rows = is_keyed and self.columns is not None and not truncate
            lookup = partial(self._look_up_as, fitted.columns.values()) if has_rows else None
            all_versions = lookup and partial(lookup, only_current=False)
            misdirected = Rejections()
            if self.strategy.needs_operation and len(own_key) == len(source_key):
                # What an expression makes of the source's key is as certain as that key.
                made = self._stored_names(fitted, self.recipe.worked_out(key_names))
                frame, misdirected = check_old_keys(frame, keys, [*dict.fromkeys(own_key + made)], lookup)
                for origin in _listed(list(misdirected), decoded.evicted):
                    del misdirected[origin]
            if not misdirected:
                if self.strategy.needs_operation:
                    frame = _with_marks(frame, decoded)
                position = position.replace(ordering=stamped.ordering, newest=stamped.newest)
                scope = self._stored_names(fitted, self.recipe.topic_keys)
                admitted = Admitted(
                    fitted, frame, truncate, key_names, keys, lookup, position, all_versions, scope=scope
                )
                return self._truncated(admitted) if frame.select(TRUNCATES.any()).item() else admitted
            refused |= misdirected

    def keys_of(self, decoded: ChangeBatch) -> tuple[pl.DataFrame, list[Rejection]]:
        """The `ORIGIN`, `OP` and key of each change that fits the table, and the records that do not."""
        key_names = self._key_names(decoded) if self.strategy.is_keyed else ()
        fitted = fit(decoded.batches, replace(self._target(key_names, decoded), tombstones=()))
        keys = self._stored_names(fitted, key_names)
        return fitted.frame.select(ORIGIN, OP, *keys), [*decoded.rejected, *fitted.rejected.values()]

    def live_keys(self) -> pl.DataFrame:
        """Those of all the rows that are not deleted, under the source's names."""
        if not (
            (stored := self.stored_settings) and (names := self.source.key_columns or self.position.keys)
        ):
            return pl.DataFrame()
        keys = self._look_up_as((), pl.DataFrame(), stored.stored_names(names))
        return keys.rename(dict(zip(keys.columns, names, strict=True))).unique(maintain_order=True)

    @property
    def newest(self) -> Newest:
        return self.position.newest or Newest()

    def _stamped(self, fitted: Fitted, decoded: ChangeBatch) -> tuple[pl.DataFrame, Position, Rejections]:
        ordering, newest = self.position.ordering, self.newest
        if not (stamper := self.strategy.stamper):
            return fitted.frame, self.position, Rejections()
        columns = [fitted.columns.get(self.rules.of(name)) for name in self.source.order_columns]
        if ordering is None or ordering.by != stamper.by:
            began = self.position.sequence if self.columns is not None else 0
            ordering = (ordering or Ordering(by=())).replace(by=stamper.by, unordered_in=began)
        if columns and all(columns):
            ordering = ordering.replace(kinds=self._order_kinds(filter(None, columns), ordering.kinds))
        for name in fitted.ignored:
            if self.rules.identity(name) in map(self.rules.of, self.source.order_columns):
                raise PipelineError(
                    f"The order column {name!r} is not in the table. `schema_evolution: update` adds it."
                )
        meta = decoded.metadata_for(fitted.frame) if stamper.metadata else pl.DataFrame()
        frame, rejected = stamper.stamp(
            fitted.frame, meta, decoded, [each.name if each else None for each in columns]
        )
        if self.replay and self.replay.alone:
            reason = "it has no order of its own, and the records after it cannot be applied again"
            rejected.add(frame[ORIGIN].filter(frame[ON_ARRIVAL]), Fault.BAD_EVENT, reason)
        if stamper.by == "source" and not rejected:
            by_topic = self.source.combines_topics
            frame, ordering, newest = eras.placed(frame, meta, ordering, newest, by_topic=by_topic)
        return frame, self.position.replace(ordering=ordering, newest=newest), rejected

    def _order_kinds(self, columns: Iterable[Column], stored: Sequence[str]) -> tuple[str, ...]:
        kinds = []
        for column, before in zip_longest(columns, stored):
            if column.dtype.is_nested():
                raise PipelineError(
                    f"The order column {column.name!r} is a {describe(column.dtype)}, which has no order. "
                    "Choose another in `merge.order_by`."
                )
            kinds.append(kind_of(column.dtype))
            if before not in (None, kinds[-1]):
                raise SettingsChanged(
                    f"The order column {column.name!r} was compared as {before}, and is now {kinds[-1]}. "
                    "Give its type in `columns`, or to forget the deletes that were remembered so far,"
                )
        return tuple(kinds)

    @property
    def stored_settings(self) -> StoredSettings | None:
        if self.columns is None:
            return None
        return StoredSettings(
            self.recipe,
            self.strategy,
            self.rules,
            self.columns,
            self.position,
            self.destination.may_change_mode,
        )

    def _check_stored_settings(self, decoded: ChangeBatch, *, whole: bool) -> None:
        if not (stored := self.stored_settings):
            return
        stored.check(whole=whole)
        stored.check_records(decoded)
        if not self.strategy.is_keyed:
            return
        keys = stored.stored_names(self._key_names(decoded))
        types = {c.name: c.dtype for c in stored.columns if c.name in keys}
        is_first_merge = keys and self.strategy.needs_operation and not self.position.keys
        if not is_first_merge or any(dtype.is_nested() for dtype in types.values()):
            return
        if count := self.lookup(pl.DataFrame(schema=types).clear(1), []).height:
            raise null_keys(count, keys)

    def _check_document_ids(self, decoded: ChangeBatch) -> tuple[document_ids.Kind | None, Rejections]:
        kind, is_merged = self.position.numeric_ids, self.strategy.is_keyed
        if not (is_merged and self.source.format == "debezium"):
            return kind, Rejections()
        name = self.source.column_of(document_ids.ID)
        if self._key_names(decoded) != (name,):
            return kind, Rejections()
        if any(c.name.lower() == name.lower() and c.dtype.is_numeric() for c in self.columns or ()):
            kind = "numbers"
        return document_ids.check_ids(decoded.batches, kind, name)

    def _key_names(self, decoded: ChangeBatch) -> tuple[str, ...]:
        if self.source.key_columns:
            return self.source.key_columns
        candidates = [keys for keys in (self.position.keys, *sorted(decoded.key_fields)) if keys]
        distinct = {frozenset(map(self.rules.of, keys)): keys for keys in candidates}
        if len(distinct) > 1 and self.strategy.is_keyed:
            found = " and ".join(f"({', '.join(keys)})" for keys in distinct.values())
            raise PipelineError(
                f"The Kafka key's fields have changed: {found}. If the records of both kinds hold the whole "
                f"key, name it in `merge.on`. Otherwise {REBUILD}."
            )
        return candidates[0] if candidates else ()

    def _source_key(self, decoded: ChangeBatch) -> tuple[str, ...]:
        """The source table's own key, which only Debezium's Kafka keys are known to be."""
        if self.source.format != "debezium" or not decoded.key_fields:
            return self.position.source_key
        return tuple(dict.fromkeys(name for fields in sorted(decoded.key_fields) for name in fields))

    def _check_keys(self, decoded: ChangeBatch, key_names: Sequence[str]) -> None:
        batches = [batch for batch in decoded.batches if _has_rows(batch.frame)]
        if batches and not key_names and self.strategy.needs_operation:
            raise PipelineError(
                "The records have no Kafka key with named fields, so there is nothing to merge on. "
                "Name the key columns in `merge.on`, or use `if_table_exists: append`."
            )

    def _check_backfill(self, decoded: ChangeBatch) -> None:
        is_backfill = any(OP not in batch.frame for batch in decoded.batches)
        if is_backfill and self.position.is_resyncing and self.strategy.order_by:
            raise PipelineError(
                "A resync is under way, and under `merge.order_by` a backfill would not replace the rows "
                "that are out of date. Have the source send a snapshot instead."
            )

    def _target(self, key_names: Sequence[str], decoded: ChangeBatch) -> Target:
        keys = list(map(self.rules.of, key_names))
        lenient = (
            dict.fromkeys(keys, (key_forms.LENIENT,)) if self.position.keys and not self.position.mode else {}
        )
        own = [self.destination.watermark_column, *self.strategy.own_columns]
        return Target(
            self.rules,
            self.columns,
            evolve=self.destination.schema_evolution == "update" or self.position.awaits_columns,
            keys=keys,
            awaited={self.rules.identity(name) for name in self.position.untyped_columns},
            known={self.rules.identity(name) for name in self.position.source_columns},
            extra=self.position.extra_columns,
            key_forms={} if self.columns is None else self.position.key_forms or lenient,
            keeps_extra=self.strategy.runs_custom_sql,
            own={self.rules.of(name) for name in own if name},
            ignored={self.rules.identity(name) for name in self.position.ignored_columns},
            deletes_carry_data=not self.strategy.needs_operation,
            order=list(map(self.rules.of, self.source.order_columns)),
            tombstones=None if self.strategy.order_by is None else decoded.tombstones,
        )

    def _after_truncates(self, frame: pl.DataFrame, *, ordered: bool) -> tuple[pl.DataFrame, bool]:
        is_truncate = frame[OP].eq_missing(Op.TRUNCATE.value)
        if not is_truncate.any():
            return frame, False
        if self.source.on_truncate == "ignore":
            return frame.filter(~is_truncate), False
        if self.source.combines_topics and not (self.strategy.needs_operation and self.recipe.topic_keys):
            raise truncate_of_one_among_many()
        ordered |= (
            ORDER in frame
            and self.strategy.order_by == "source"
            and not (frame[ORDER].filter(is_truncate).has_nulls())
        )
        if self.source.on_truncate is None and not (ordered and self.strategy.is_keyed):
            why = (
                "a change log has no row that could say so"
                if ordered
                else "its topic has several partitions, so the truncate's place in the order is unknown"
            )
            raise PipelineError(
                f"The source table was truncated, and {why}. Set `on_truncate: apply` to empty the table "
                "where the truncate is read, or `on_truncate: ignore` to keep its rows."
            )
        if self._deletes_for_truncates:
            return frame, False
        return frame.slice(is_truncate.arg_true()[-1] + 1), True

    @property
    def _deletes_for_truncates(self) -> bool:
        return self._truncates_in_part or self.strategy.order_by is not None

    @property
    def _truncates_in_part(self) -> bool:
        return self.strategy.keeps_deleted_rows or self.source.combines_topics or bool(self.replay)

    def _truncated(self, admitted: Admitted) -> Admitted:
        frame, keys, scope, lookup = admitted.frame, admitted.keys, admitted.scope, admitted.lookup
        if is_placed := self.strategy.order_by == "source":
            own = frame.filter(TRUNCATES, pl.col(ORDER).is_not_null())
            admitted = replace(admitted, truncates=own)
            if not own.height or own.select(pl.col(ORDER).min() <= self.newest.order).item():
                lookup = admitted.all_versions
            elif not self._truncates_in_part:
                # No stored row is newer, so none needs to be read.
                admitted = replace(admitted, truncate=True, lookup=None, all_versions=None)
                lookup = None
        if not keys:
            return replace(admitted, frame=frame.filter(~TRUNCATES))
        others = [key for key in keys if key not in scope]

        def stored_keys(within: pl.DataFrame) -> pl.DataFrame:
            # A replay has the later records of its own keys, and of no others.
            return lookup(within, others) if lookup and not self.replay else frame.clear()

        deletes = truncates_as_deletes(frame, keys, scope, stored_keys, in_any_order=is_placed)
        return replace(admitted, frame=deletes)

    def column_named(self, name: str) -> str | None:
        """The table's own name for it, if it has that column."""
        identity = self.rules.of(name)
        return next((c.name for c in self.columns or () if self.rules.identity(c.name) == identity), None)

    def _stored_names(self, fitted: Fitted, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(fitted.columns[key].name for key in map(self.rules.of, names) if key in fitted.columns)

    def _look_up_as(
        self,
        columns: Iterable[Column],
        keys: pl.DataFrame,
        names: Sequence[str],
        *,
        only_current: bool = True,
    ) -> pl.DataFrame:
        """`lookup` in the types of `columns`, by default without closed versions and flagged rows."""
        old = {column.name: column.dtype for column in self.columns or ()}
        new = old | {column.name: column.dtype for column in columns}
        if keys.width and not keys.height:
            return pl.DataFrame(schema={name: new.get(name, pl.Null()) for name in (*keys.columns, *names)})
        flag = self.source.merge.soft_delete
        flags = [
            name for name in old if flag and only_current and self.rules.identity(name) == self.rules.of(flag)
        ]
        flags = [name for name in flags if old[name] == pl.Boolean]
        old_keys = pl.DataFrame([cast_exact(key, old[key.name]) for key in keys.iter_columns()])
        if only_current and (
            current := self.strategy.current_flag and self.column_named(self.strategy.current_flag)
        ):
            is_current = pl.repeat(True, keys.height if keys.width else 1, eager=True).alias(current)
            old_keys = pl.DataFrame([*old_keys, is_current])
        found = self.lookup(old_keys, [name for name in dict.fromkeys([*names, *flags]) if name in old])
        found = found.filter(*(pl.col(name).ne_missing(True) for name in flags)) if flags else found
        found = found.with_columns(pl.lit(None).alias(name) for name in names if name not in old)
        return pl.DataFrame(
            [cast_exact(found[name], new.get(name, pl.Null())) for name in (*keys.columns, *names)]
        )


def _with_marks(frame: pl.DataFrame, decoded: ChangeBatch) -> pl.DataFrame:
    marks = {EVICTED: decoded.evicted, IF_PRESENT: decoded.if_present}
    return frame.with_columns(
        pl.col(ORIGIN).is_in(pl.concat(origins).implode()).alias(mark)
        for mark, origins in marks.items()
        if any(map(len, origins))
    )


def _listed(origins: list[int], lists: list[pl.Series]) -> set[int]:
    return {at for each in lists for at in each.filter(each.is_in(origins))} if origins else set()


def _has_rows(frame: pl.DataFrame) -> bool:
    if OP not in frame.columns:
        return frame.height > 0
    return bool(frame[OP].ne_missing(Op.TRUNCATE.value).any())
