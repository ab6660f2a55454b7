"""What `where`, `derive`, `mask` and the lists of columns do to one batch, in that order."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import polars as pl

from streamer.core.changes import OP, Fault, Op, Rejections, Withheld
from streamer.core.errors import PipelineError
from streamer.core.naming import shown
from streamer.shape.draft import Draft, each_of, either, some
from streamer.shape.engine import Outcome, Refused
from streamer.shape.evaluation import Evaluation
from streamer.shape.recipe import Formula, Recipe

Hash = Callable[[pl.Series], pl.Series]

_SEND_WHOLE_ROWS = "have the source send whole rows (in Postgres, REPLICA IDENTITY FULL)"


@dataclass
class Findings:
    """What becomes of a run of records, beside their rows. The fields are as in `ChangeBatch`."""

    rejected: Rejections = field(default_factory=Rejections)
    skipped: int = 0
    withheld: Withheld = field(default_factory=list)
    evicted: list[pl.Series] = field(default_factory=list)
    if_present: list[pl.Series] = field(default_factory=list)


class Passes:
    def __init__(
        self,
        draft: Draft,
        recipe: Recipe,
        findings: Findings,
        hash_: Hash | None,
        keys: Sequence[str],
        kept: Sequence[str],
        *,
        merges: bool,
    ) -> None:
        """`kept` are the columns that a row outside the filter needs, to name the row that it removes."""
        self._draft, self._recipe, self._findings, self._hash = draft, recipe, findings, hash_
        self._merges, self._evaluation = merges, Evaluation(draft, recipe.source)
        self._keys, self._kept = keys, recipe.source.name_set(kept)
        self._key_steps = {formula for key in keys for formula in recipe.steps_to(key)}
        # Rows that are not in the table's part of the source.
        self._outside: pl.Series | None = None

    def run(self) -> None:
        draft, recipe = self._draft, self._recipe
        if recipe.where and (draft.writes.any() or not self._merges):
            self._filter(recipe.where)
        self._make(recipe.derived)
        self._make(recipe.masked)
        for name in draft.names:
            if not recipe.lands(name):
                draft.remove(name)
        # Without a known key, any column may be the one that a merged delete needs.
        if self._outside is not None and (self._keys or not self._merges):
            own = recipe.source.name_set(recipe.made_without_columns)
            draft.blank((n for n in draft.names if n not in self._kept and n not in own), self._outside)
        if draft.dropped is not None:
            self._findings.skipped += int(draft.dropped.sum())

    def _filter(self, where: Formula) -> None:
        draft, writes = self._draft, self._draft.writes
        undecided = self._unchanged(where, writes)
        (outcome,) = self._evaluation.of([where])
        values = self._checked(where, outcome, writes if undecided is None else writes & ~undecided)
        outside = ~values.cast(pl.Boolean).fill_null(False)
        if undecided is not None:
            outside &= ~undecided
            # Only a merged update has a row that says whether it was inside.
            follows = undecided & draft.doing(Op.UPDATE) & self._merges
            self._findings.if_present.append(draft.origins.filter(follows))
            reason = (
                f"`where` reads {_listed(where.columns)}, which the record leaves unchanged, and no row of "
                f"the table tells whether it passed; {_SEND_WHOLE_ROWS}"
            )
            self._reject(undecided & ~follows, reason)
        leaving = writes & outside
        if not self._merges:
            # A log shows an update that may have left the filter as a delete, if it can name the row.
            nameless = either(map(draft.absent, self._recipe.inputs_of(self._keys)))
            removes = leaving & draft.doing(Op.UPDATE) & bool(self._keys)
            removes = removes if nameless is None else removes & ~nameless
            draft.drop(leaving & ~removes)
            leaving = removes
        elif OP not in draft.series:
            # A backfill's row may be older than the table's, so it removes nothing.
            draft.drop(leaving)
            leaving = draft.every(False)
        if leaving.any():
            draft.turn_into_deletes(leaving)
            self._findings.evicted.append(draft.origins.filter(leaving))
        self._outside = some(leaving if self._merges else outside & draft.doing(Op.DELETE))

    def _make(self, formulas: Sequence[Formula]) -> None:
        """Each formula sees the columns as they were before any of these."""
        draft, writes = self._draft, self._draft.writes
        # Bare deletes must not give a table columns, nor types.
        possible = [
            f for f in formulas if writes.any() or all(draft.column(n) is not None for n in f.columns)
        ]
        expressions = [formula for formula in possible if formula.sql]
        made = list(self._worked_out(expressions, writes))
        for formula in possible:
            if self._hash and not formula.sql and (raw := draft.column(str(formula.target))) is not None:
                made.append((formula, self._hash(raw), draft.absent(raw.name), None))
        for formula in formulas:
            if formula not in possible:
                draft.remove(str(formula.target))
        for formula, values, unchanged, inferred in made:
            draft.put(str(formula.target), values, unchanged, inferred)
            if unchanged is not None and len(origins := draft.withheld(formula.columns)):
                held = draft.origins.filter(unchanged & draft.origins.is_in(origins.implode()))
                self._findings.withheld.append((str(formula.target), held.to_list()))

    def _worked_out(
        self, formulas: Sequence[Formula], writes: pl.Series
    ) -> Iterator[tuple[Formula, pl.Series, pl.Series | None, pl.DataType | None]]:
        draft = self._draft
        for formula, outcome in zip(formulas, self._evaluation.of(formulas), strict=True):
            unchanged = self._unchanged(formula, writes)
            counting = writes if unchanged is None else writes & ~unchanged
            lacking = each_of([either(map(draft.absent, formula.columns)), ~writes])
            if formula in self._key_steps:
                counting |= self._deletes_with_key(outcome, lacking)
            values = self._checked(formula, outcome, counting)
            if (unknown := either([unchanged, lacking])) is not None:
                values = pl.select(pl.when(~unknown).then(values)).to_series()
            values, inferred = self._evaluation.typed(formula, values)
            yield formula, values, unchanged, inferred

    def _deletes_with_key(self, outcome: Outcome | Refused, lacking: pl.Series | None) -> pl.Series:
        """A row outside the filter whose key cannot be worked out was never in the table, and is dropped."""
        draft = self._draft
        deletes = draft.doing(Op.DELETE) if lacking is None else draft.doing(Op.DELETE) & ~lacking
        if self._outside is None:
            return deletes
        draft.drop(
            each_of([self._outside, draft.every() if isinstance(outcome, Refused) else outcome.failed])
        )
        return deletes & ~self._outside

    def _unchanged(self, formula: Formula, writes: pl.Series) -> pl.Series | None:
        """The writes that leave all the formula's columns unchanged. Those that leave only some are bad."""
        masks = {name: self._draft.unchanged(name) for name in formula.columns}
        wholly = each_of([*masks.values(), writes]) if masks else None
        partly = each_of([either(masks.values()), writes, writes if wholly is None else ~wholly])
        if partly is not None:
            flags = {name: mask for name, mask in masks.items() if mask is not None}
            rows = pl.DataFrame([self._draft.origins, *(m.alias(n) for n, m in flags.items())]).filter(partly)
            for which, group in rows.group_by(list(flags)):
                names = [name for name, is_unchanged in zip(flags, which, strict=True) if is_unchanged]
                reason = (
                    f"`{formula.setting}` cannot be worked out, since the record leaves {_listed(names)} "
                    f"unchanged and sends {_listed([n for n in masks if n not in names])}; {_SEND_WHOLE_ROWS}"
                )
                self._findings.rejected.add(group.to_series(), Fault.BAD_VALUE, reason, names[0])
        return wholly

    def _checked(self, formula: Formula, outcome: Outcome | Refused, counting: pl.Series) -> pl.Series:
        """The values. Of the `counting` rows, those that have none are bad."""
        if isinstance(outcome, Outcome):
            read = _listed([*formula.columns, *(f"_meta.{name}" for name in formula.metadata)])
            reason = (
                f"`{formula.setting}` fails on {f'the value of {read}' if read else 'this record'}; correct "
                "the record or the expression, in which TRY(...) gives null instead"
            )
            self._reject(each_of([outcome.failed, counting]), reason)
            return outcome.values
        types = self._evaluation.described(formula)
        problem = f"`{formula.setting}` cannot be worked out{types and f' where {types}'}: {outcome}"
        if counting.any() and self._evaluation.has_declared_inputs(formula):
            raise PipelineError(f"{problem.rstrip('.')}. Correct the expression; it may need a CAST.")
        self._reject(counting, f"{problem.rstrip('.')}; add a CAST, or give the type in `columns`")
        return pl.Series(dtype=pl.Null).clear(self._draft.height)

    def _reject(self, rows: pl.Series | None, reason: str) -> None:
        if rows is not None:
            self._findings.rejected.add(self._draft.origins.filter(rows), Fault.BAD_VALUE, reason)


def _listed(names: Sequence[str]) -> str:
    return " and ".join(map(shown, names))
