"""The `merge:` section of a pipeline."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, field_validator, model_validator

from streamer.config.clauses import Clauses, Matched, NotMatched, NotMatchedBySource, SparkCfg, Sql
from streamer.config.values import Name, Names, Seconds, Section

Rules = Literal["first_last", "upsert"]
_Alias = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]

_CUSTOM_SETTINGS = {
    "source_alias",
    "target_alias",
    "condition",
    "when_matched",
    "when_not_matched",
    "when_not_matched_by_source",
}
_BY_SOURCE = r"(?i)\bNOT\s+MATCHED\s+BY\s+SOURCE\b"


class MergeCfg(Section):
    """How changes are matched to a table's rows."""

    # None: the fields of the Kafka key.
    on: Names | None = None
    op_column: Name = "op"
    # None: `upsert` for Debezium, else `first_last`.
    rules: Rules | None = None
    # The column that is true in deleted rows, which are then kept.
    soft_delete: Name | None = None
    # What makes a change the newer one. None: arrival, except in a history of Debezium's events.
    order_by: Literal["source"] | Names | None = None
    remember_deletes: Seconds = 30 * 86_400
    # Of a history: the columns whose changes open no version.
    untracked: Names = ()

    source_alias: _Alias = "s"
    target_alias: _Alias = "t"
    # None: the keys are equal.
    condition: Sql | None = None
    when_matched: Clauses[Matched] = ()
    when_not_matched: Clauses[NotMatched] = ()
    when_not_matched_by_source: Clauses[NotMatchedBySource] = ()
    # A whole MERGE statement, which overrides the clauses.
    sql: Sql | None = None

    engine: Literal["local", "spark"] = "local"
    spark: SparkCfg = SparkCfg()

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if self.on is None:
            return self
        if not self.on:
            raise ValueError("`on` is empty; name at least one key column")
        if len(set(self.on)) < len(self.on):
            raise ValueError("`on` names a column twice")
        if self.op_column.lower() in {key.lower() for key in self.on}:
            raise ValueError(f"the operation column {self.op_column!r} cannot be a key; take it out of `on`")
        return self

    @field_validator("order_by", mode="wrap")
    @classmethod
    def _check_order_by(cls, given: object, check: ValidatorFunctionWrapHandler) -> object:
        try:
            return check(given)
        except ValidationError:
            raise ValueError("write `source`, or a list of columns such as [updated_at, version]") from None

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.order_by and self.rules == "first_last":
            raise ValueError("`order_by` needs `rules: upsert`, which it implies; remove `rules`")
        if self.order_by and self.is_custom:
            raise ValueError("`order_by` does not work with custom clauses; compare the order in a condition")
        if self.op_column.lower() in {name.lower() for name in self.order_columns}:
            raise ValueError(
                f"the operation column {self.op_column!r} is no order; take it out of `order_by`"
            )
        return self

    @model_validator(mode="after")
    def _check_clauses(self) -> Self:
        if not self.is_custom and (given := sorted(self.model_fields_set & _CUSTOM_SETTINGS)):
            raise ValueError(
                f"`{given[0]}` makes this a custom merge, but it has no action; give `when_matched`, "
                "`when_not_matched`, `when_not_matched_by_source` or `sql` one"
            )
        if self.is_custom and self.soft_delete:
            raise ValueError("`soft_delete` does not work with custom clauses; set the column in a clause")
        if self.source_alias.lower() == self.target_alias.lower():
            raise ValueError("`source_alias` and `target_alias` are the same; change one")
        if self.sql and not ("{source}" in self.sql and "{target}" in self.sql):
            raise ValueError("`sql` must name its tables as in MERGE INTO {target} t USING {source} s")
        return self

    @property
    def order_columns(self) -> tuple[str, ...]:
        return self.order_by if isinstance(self.order_by, tuple) else ()

    @property
    def is_custom(self) -> bool:
        """Whether the user's own clauses replace the standard ones."""
        return bool(self.sql or self.when_matched or self.when_not_matched or self.when_not_matched_by_source)

    @property
    def deletes_by_source(self) -> bool:
        """Whether a clause deletes the table's rows that the batch lacks."""
        return bool(re.search(_BY_SOURCE, self.sql) if self.sql else self.when_not_matched_by_source)

    def check_for_stream(self) -> None:
        """Raise ValueError for what suits a whole file or frame, but not the batches of a topic."""
        if self.sql:
            setting = "sql" if re.search(_BY_SOURCE + r"\s+THEN\s+DELETE\b", self.sql) else None
        else:
            unconditional = any(clause.condition is None for clause in self.when_not_matched_by_source)
            setting = "when_not_matched_by_source" if unconditional else None
        if setting:
            raise ValueError(
                f"`merge.{setting}` would delete every row that the latest batch lacks; give that delete "
                "a `condition`, or use it with `streamer apply` on a whole file"
            )
