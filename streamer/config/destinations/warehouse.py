"""What the settings of Snowflake, BigQuery and Databricks have in common."""

import re
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from pydantic import model_validator

from streamer.config.destinations.base import MEMORY, Destination
from streamer.config.merge import MergeCfg

# The warehouses allow 255 characters, and Streamer's own tables add a suffix to the target's name.
_LONGEST_TABLE_NAME = 200


@dataclass(frozen=True)
class QualifiedName:
    """A table's name as the warehouse stores it. The session supplies the parts that are None."""

    database: str | None
    schema: str | None
    name: str

    @property
    def parts(self) -> tuple[str, ...]:
        if not self.schema:
            return (self.name,)
        return (self.database, self.schema, self.name) if self.database else (self.schema, self.name)

    def suffixed(self, suffix: str) -> Self:
        return replace(self, name=self.name + suffix)


def unquoted(name: str, quote: str) -> str | None:
    """What stands between the quotes, or None if `name` is not one quoted name."""
    match = re.fullmatch(f"{quote}((?:[^{quote}]|{quote}{quote})+){quote}", name)
    return match[1].replace(quote * 2, quote) if match else None


class Warehouse(Destination):
    # Each commit wakes a billed warehouse or spends a quota.
    default_max_wait: ClassVar[float] = 60.0
    quote: ClassVar[str] = "`"
    full_name: ClassVar[str]

    @model_validator(mode="after")
    def _check_table(self) -> Self:
        name = self.table_name
        if len(name.name) > _LONGEST_TABLE_NAME:
            raise ValueError(f"the table's name is longer than {_LONGEST_TABLE_NAME} characters; shorten it")
        if not "".join(name.parts).isprintable():
            raise ValueError(f"the table {self.table!r} has a control character in its name; remove it")
        return self

    @property
    def table_name(self) -> QualifiedName:
        raise NotImplementedError

    @property
    def memory(self) -> Destination:
        quote, is_quoted = self.quote, self.table.endswith(self.quote)
        return self._beside(table=self.table[:-1] + MEMORY + quote if is_quoted else self.table + MEMORY)

    def stored_name(self, name: str) -> str:
        """A configured name without its quotes."""
        return unquoted(name, self.quote) or name

    def same_column(self, first: str, second: str) -> bool:
        return self.stored_name(first).lower() == self.stored_name(second).lower()

    def check_merge(self, merge: MergeCfg) -> None:
        super().check_merge(merge)
        keys = merge.on or ()
        for index, key in enumerate(keys):
            if self.same_column(key, merge.op_column):
                raise ValueError(f"the operation column {key!r} cannot be a key; take it out of `on`")
            if any(self.same_column(key, earlier) for earlier in keys[:index]):
                raise ValueError(f"`on` names the column {key!r} twice")

    def _split_table(self, database_key: str, schema_key: str) -> QualifiedName:
        """`table`, with the parts that it leaves out taken from these keys of `connection`."""
        q = self.quote
        part = f"{q}(?:[^{q}]|{q}{q})+{q}|[^.{q}]+"
        match = re.fullmatch(rf"(?:(?:({part})\.)?({part})\.)?({part})", self.table)
        if not match:
            raise ValueError(
                f"the table {self.table!r} is not of the form {self.full_name}; "
                f"put {q}quotes{q} around a part that holds a dot, and double any quote inside them"
            )
        database = match[1] or self.connection.get(database_key)
        schema = match[2] or self.connection.get(schema_key)
        return QualifiedName(
            self.stored_name(str(database)) if database else None,
            self.stored_name(str(schema)) if schema else None,
            self.stored_name(match[3]),
        )
