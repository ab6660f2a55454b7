"""What a batch does to a table, as data. `sinks/sql` and `sinks/lake` are the two that carry it out."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Literal, NamedTuple, Self

import polars as pl

from streamer.core.changes import data_columns, flagged_columns, unchanged_flag
from streamer.plan.collapse import ACTION, ACTION_TYPE, Action
from streamer.plan.schema import SchemaChange
from streamer.types.columns import Column

Effect = Literal["update", "delete", "insert"]
# Whether a soft delete has flagged a row of the table.
Stored = Literal["live", "deleted"]


class When(StrEnum):
    MATCHED = "MATCHED"
    NOT_MATCHED = "NOT MATCHED"
    NOT_MATCHED_BY_SOURCE = "NOT MATCHED BY SOURCE"


class Expression(NamedTuple):
    sql: str
    # Where the user wrote it. None: Streamer did.
    setting: str | None = None


@dataclass(frozen=True)
class Clause:
    """The first clause that applies to a row decides.

    Without `values`, an insert writes the source's columns. So does an update, except for the keys and
    for what the row leaves unchanged.
    """

    when: When
    effect: Effect
    # It applies to the source rows whose `ACTION` is one of these. A custom clause has a `condition` instead.
    actions: tuple[Action, ...] = ()
    condition: Expression | None = None
    values: Mapping[str, Expression] | None = None
    # It applies only to such rows of the table. An update of a deleted one leaves nothing unchanged.
    stored: Stored | None = None


STANDARD_CLAUSES: tuple[Clause, ...] = (
    Clause(When.MATCHED, "delete", (Action.DELETE,)),
    Clause(When.MATCHED, "update", (Action.UPDATE, Action.UPSERT)),
    Clause(When.NOT_MATCHED, "insert", (Action.INSERT, Action.UPSERT)),
)


class CustomSql(NamedTuple):
    """The rest of a merge whose clauses hold the user's SQL."""

    source_alias: str
    target_alias: str
    # None: the keys are equal.
    on: Expression | None = None
    # A whole statement, in place of `on` and the clauses.
    statement: str | None = None


@dataclass(frozen=True, kw_only=True)
class MergeSpec:
    # With clauses, there is one row for each key, with its `ACTION`, its last `OP` (null where the records
    # had none), and an `unchanged_flag` for each column that some row must not update. There may be no rows.
    rows: pl.DataFrame
    keys: tuple[str, ...] = ()
    clauses: tuple[Clause, ...] = ()
    custom: CustomSql | None = None
    # Empty the table first.
    truncate: bool = False
    # The columns of `rows` that only custom clauses read, since the table lacks them.
    extra_columns: tuple[str, ...] = ()
    # The table's column that is true in its deleted rows, where a clause asks which those are.
    deleted_flag: str | None = None
    # The column that is true in a history's current rows. A lake keeps those in files of their own.
    current_flag: str | None = None
    # Whether the other rows need not be searched.
    matches_only_current: bool = False
    # For the table's memory, as in `plan/order/notes.py`. No sink sees to these.
    notes: tuple[pl.DataFrame, ...] = ()

    @property
    def matched_flags(self) -> dict[str, bool]:
        """What is true of every row of the table that a clause can match."""
        return {self.current_flag: True} if self.current_flag and self.matches_only_current else {}

    @property
    def written(self) -> list[str]:
        """The table's columns that `rows` has. The others keep their values, or take their defaults."""
        return [name for name in data_columns(self.rows) if name not in self.extra_columns]

    @property
    def only_adds(self) -> bool:
        """Whether the rows are added in their order, with nothing to match."""
        return not (self.clauses or self.custom)

    @property
    def actions(self) -> tuple[Action, ...]:
        return tuple(
            action for action in Action if self.clauses and (self.rows[ACTION] == action.value).any()
        )

    def acting_clauses(self) -> list[Clause]:
        can_update = bool(set(self.written) - set(self.keys))
        return list(acting(self.clauses, self.actions, can_update=can_update))

    def rows_by_effect(self, stored: Stored = "live") -> dict[Effect, pl.Series]:
        """Which rows insert if their key is new, and which update or delete a `stored` row that has it."""
        nothing = pl.zeros(self.rows.height, pl.Boolean, eager=True)
        rows: dict[Effect, pl.Series] = {"update": nothing, "delete": nothing, "insert": nothing}
        for clause in self.acting_clauses():
            for action in clause.actions if clause.stored in (None, stored) else ():
                rows[clause.effect] |= self.rows[ACTION] == action.value
        return rows

    def into_empty_table(self) -> Self:
        """What these clauses come to where no row can match."""
        if self.only_adds or self.custom:
            return self
        rows = self.rows.filter(self.rows_by_effect()["insert"])
        rows = rows.drop(map(unchanged_flag, flagged_columns(rows)))
        inserts = pl.lit(Action.INSERT.value, ACTION_TYPE).alias(ACTION)
        return replace(self, rows=rows.with_columns(inserts), clauses=())

    def missed(self, *, updated: int, deleted: int) -> int:
        """How many updates and deletes found no row, given what an engine reports."""
        if self.only_adds or self.custom:
            return 0
        rows = self.rows_by_effect()
        updates, deletes = (int((rows[effect] & ~rows["insert"]).sum()) for effect in ("update", "delete"))
        return max(updates - updated, 0) + max(deletes - deleted, 0)


@dataclass(frozen=True, kw_only=True)
class Write(MergeSpec):
    """A spec for one table as it stands, in that table's names and types."""

    # The stored sequence that this write was planned from. The new one is the next, except that a
    # reset skips those that a dropped table had used.
    follows: int
    # All the table's columns once `change` is made. None: there is no table, and nothing to make one from.
    columns: tuple[Column, ...] | None
    change: SchemaChange
    # The column that holds the transaction id, where one is configured.
    watermark: str | None = None
    # False when only the position moves, as after heartbeats, bad records or a reset. An empty
    # file or frame is input: it empties a table that it replaces.
    has_input: bool = False


def acting(clauses: Iterable[Clause], present: Collection[Action], *, can_update: bool) -> Iterator[Clause]:
    """The clauses that can change a row of a batch with these actions, each with only those that reach it."""
    taken: set[tuple[When, Stored | None, Action]] = set()
    for clause in clauses:
        case = clause.when, clause.stored
        actions = tuple(a for a in clause.actions if a in present and (*case, a) not in taken)
        taken.update((*case, action) for action in actions)
        if not clause.actions or (actions and (can_update or clause.effect != "update")):
            yield replace(clause, actions=actions)
