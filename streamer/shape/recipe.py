"""A pipeline's shaping settings, parsed: which column comes from which, and by what expression."""

import difflib
import hashlib
import hmac
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from streamer.config.source import HASH, SourceSettings
from streamer.core.changes import METADATA_NAMES
from streamer.core.errors import ConfigError
from streamer.core.naming import NameSet

META = "_meta"
# What a tombstone has in common with the other records of its key.
_STEADY_METADATA = {"topic", "partition"}


@dataclass(frozen=True)
class Formula:
    """One expression, or a hash."""

    # Where the user wrote it, such as `derive.day`.
    setting: str
    # The column that it gives. None: it is the filter.
    target: str | None
    # None: the hash of the target.
    sql: str | None
    # Each is a column as the expression spells it, then any fields within it.
    paths: tuple[tuple[str, ...], ...]
    # The same columns, under the table's names.
    columns: tuple[str, ...]
    metadata: tuple[str, ...] = ()
    ends_in_cast: bool = False
    # Whether it has a placeholder that each of several combined topics fills.
    varies: bool = False


class Recipe:
    """Raises ConfigError for a mistake that shows without any record. A plain pipeline has no formulas."""

    def __init__(self, source: SourceSettings) -> None:
        self.source = source
        self.where = self._formula("where", None, source.where) if source.where else None
        self.derived = [self._formula(f"derive.{name}", name, sql) for name, sql in source.derive.items()]
        self.masked = [self._formula(f"mask.{name}", name, sql) for name, sql in source.mask.items()]
        self.formulas = [*filter(None, [self.where]), *self.derived, *self.masked]
        self.made = list(dict.fromkeys(str(formula.target) for formula in self.derived + self.masked))
        self._excluded = source.name_set(source.exclude_columns)
        self._included = source.name_set(source.include_columns or ())
        self._read = source.name_set(name for formula in self.formulas for name in formula.columns)

    def lands(self, column: str) -> bool:
        return column not in self._excluded and (not self._included or column in self._included)

    def needs(self, column: str) -> bool:
        return self.lands(column) or column in self._read

    def reads(self, column: str) -> bool:
        """Whether an expression does, as opposed to a hash."""
        return column in self.source.name_set(name for f in self.formulas if f.sql for name in f.columns)

    @cached_property
    def metadata(self) -> set[str]:
        wanted = {name for formula in self.formulas for name in formula.metadata}
        return wanted | ({"topic"} if any(formula.varies for formula in self.formulas) else set())

    def steps_to(self, column: str) -> list[Formula]:
        """The formulas that have a part in one of the table's columns."""
        mask = self._giving(self.masked, [column])
        return self._giving(self.derived, mask[0].columns if mask else [column]) + mask

    def inputs_of(self, columns: Iterable[str]) -> list[str]:
        """The source's columns that the table's `columns` are made from."""
        for formulas in (self.masked, self.derived):
            made_from = [(name, self._giving(formulas, [name])) for name in columns]
            columns = [each for name, found in made_from for each in (found[0].columns if found else [name])]
        return list(dict.fromkeys(columns))

    @cached_property
    def key_inputs(self) -> NameSet:
        """The source's columns that tell which row a record is about. Empty where `merge.on` is not set."""
        return self.source.name_set(self.inputs_of(self.source.merge.on or ()))

    @cached_property
    def made_without_columns(self) -> list[str]:
        """The columns that even a tombstone has a value for."""
        return [name for name in self.made if not self.inputs_of([name])]

    @cached_property
    def made_of_metadata(self) -> list[str]:
        return [name for name in self.made if any(formula.metadata for formula in self.steps_to(name))]

    @cached_property
    def refreshed_by_deletes(self) -> list[str]:
        return [name for name in self.made_of_metadata if name in self.made_without_columns]

    @cached_property
    def topic_keys(self) -> list[str]:
        """The key columns that depend on nothing but the record's topic."""
        keys, found = self.source.name_set(self.source.merge.on or ()), []
        for name in self.made_without_columns:
            steps = self.steps_to(name)
            metadata = {each for formula in steps for each in formula.metadata}
            if name in keys and metadata <= {"topic"} and (metadata or any(f.varies for f in steps)):
                found.append(name)
        return found

    def worked_out(self, keys: Iterable[str]) -> list[str]:
        """Those of `keys` that an expression gives."""
        return [key for key in keys if any(formula.sql for formula in self.steps_to(key))]

    def check_key_metadata(self, keys: Iterable[str]) -> None:
        has_tombstones = self.source.tombstones == "delete"
        for key in keys:
            for formula in self.steps_to(key):
                for name in set(formula.metadata) - _STEADY_METADATA:
                    if not name.startswith("source."):
                        problem = "which differs between the changes of one row. Make the key of columns"
                    elif has_tombstones:
                        problem = "which a tombstone lacks. Set `tombstones: ignore`, or use _meta.topic"
                    else:
                        continue
                    raise ConfigError(f"`{formula.setting}` makes a key from {META}.{name}, {problem}.")

    def fingerprints(self, keys: Iterable[str]) -> dict[str, str]:
        """For each masked column and each made key, a digest of how it is made. It reveals no `mask_key`."""
        prints = {}
        for column in dict.fromkeys([*(str(formula.target) for formula in self.masked), *keys]):
            steps = self.steps_to(column)
            if column not in keys:
                steps = steps[-1:]
            if steps and self.lands(column):
                text = "\0".join(" ".join(formula.sql.split()) for formula in steps if formula.sql)
                prints[column.lower()] = hashlib.sha256(text.encode()).hexdigest()[:16]
                if steps[-1].sql is None:
                    check = hmac.digest(
                        self.source.secret_key, b"\0streamer: is this the same key?", "sha256"
                    )
                    prints[column.lower()] += f":{check.hex()[:16]}"
        return prints

    def _giving(self, formulas: list[Formula], columns: Iterable[str]) -> list[Formula]:
        names = self.source.name_set(columns) if formulas else ()
        return [formula for formula in formulas if str(formula.target) in names]

    def _formula(self, setting: str, name: str | None, sql: str) -> Formula:
        # DuckDB takes a while to load, which a plain pipeline is spared.
        from streamer.shape.parsing import BadExpression, parse

        source = self.source
        target = name and source.column_of(name)
        if setting.startswith("mask.") and sql == HASH:
            return Formula(setting, target, None, (), (str(target),))
        one, other = source.examples_of(sql)
        try:
            paths, ends_in_cast = parse(one)
            if parse(other)[0] != paths:
                raise BadExpression(
                    "combined topics must read the same columns; put the placeholder in quotes"
                )
            metadata = dict.fromkeys(_metadata_name(path) for path in paths if path[0].lower() == META)
        except (BadExpression, ValueError) as problem:
            raise ConfigError(f"`{setting}` is not valid: {str(problem).rstrip('.')}.") from None
        paths = tuple(path for path in paths if path[0].lower() != META)
        columns = {(column := source.column_of(path[0])).lower(): column for path in paths}
        return Formula(
            setting, target, sql, paths, tuple(columns.values()), tuple(metadata), ends_in_cast, one != other
        )


def _metadata_name(path: tuple[str, ...]) -> str:
    name = ".".join(path[1:]).lower()
    if name in METADATA_NAMES or (len(path) == 3 and name.startswith("source.")):
        return name
    known = [*METADATA_NAMES, "source.NAME"]
    (nearest,) = difflib.get_close_matches(name, known, n=1, cutoff=0)
    raise ValueError(f"there is no {'.'.join(path)}; the nearest is {META}.{nearest}, of {', '.join(known)}")
