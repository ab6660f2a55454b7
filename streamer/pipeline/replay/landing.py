"""Deciding each open letter's fate, and committing that with the rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial

from streamer.config.pipeline import Pipeline
from streamer.core.changes import ChangeBatch
from streamer.core.errors import ConfigError
from streamer.core.position import TopicCursor, now_ms
from streamer.core.records import Record, RecordBatch
from streamer.kafka.dead_letters import Place, still_valid
from streamer.pipeline.context import Context
from streamer.pipeline.replay.later import Change, Later, Reading, in_sequence
from streamer.pipeline.replay.letters import Letter, Letters
from streamer.pipeline.turns import in_turn
from streamer.pipeline.writer import Writer
from streamer.plan.planner import Plan
from streamer.plan.standing import Replay

_SEND_AGAIN = "have the source send that row again, and discard the letter"


class Fate(StrEnum):
    LANDED = "landed"
    DISCARDED = "discarded"
    # Its record was good at another attempt, or a truncate or a resync has since replaced its row.
    NEEDLESS = "no longer needed"
    OPEN = "left open"


@dataclass(frozen=True)
class Outcome:
    place: Place
    fate: Fate
    reason: str = ""


@dataclass(frozen=True)
class Request:
    # Only these letters, each with its corrected record. None for one: it stays as it was.
    only: Mapping[Place, Record | None] | None = None
    discard: bool = False
    dry_run: bool = False


@dataclass
class _Round:
    """One attempt at one commit."""

    letters: list[Letter]
    cursor: TopicCursor
    # Those that the table has passed, and that are not settled.
    open: list[Letter]
    outcomes: dict[Letter, Outcome] = field(default_factory=dict)

    def decide(self, letter: Letter, fate: Fate, reason: str = "") -> None:
        self.outcomes[letter] = Outcome(letter.place, fate, reason)


class Landing:
    def __init__(self, context: Context, pipeline: Pipeline, writer: Writer, request: Request) -> None:
        strategy = writer.strategy
        if not request.discard and (strategy.runs_custom_sql or strategy.replaces):
            mode = "custom clauses" if strategy.runs_custom_sql else f"`if_table_exists: {strategy.name}`"
            raise ConfigError(
                f"`replay` does not work with {mode}, where a record cannot be put back in its place. Send "
                "the corrected records to the topic, then settle the letters with --discard."
            )
        self._context, self._writer, self._request = context, writer, request
        self._letters = Letters(context.settings, context.cluster, pipeline.table)
        self._decoder = writer.decoder(context.registry)
        self._reading = Reading(writer, self._decoder)
        # The records before a letter tell whether it was late when it came, and what it tied with.
        self._needs_earlier = bool(strategy.order_by) and not (
            strategy.current_flag and strategy.order_by == "source"
        )
        self._later = Later(context.settings, self._reading, from_earliest=self._needs_earlier)
        self._outcomes: dict[object, Outcome] = {}

    def run(self) -> list[Outcome]:
        writer = self._writer
        # Those that land by their order alone are the older ones.
        ways = [True, False] if writer.strategy.order_by else [False]
        for alone in ways if writer.position.topic else ():
            done = in_turn(writer, partial(self._attempt, alone=alone))
            self._outcomes |= {letter.last.origin: outcome for letter, outcome in done.items()}
        if not self._request.dry_run:
            self._context.publisher.announce(writer.position.events)
        return sorted(self._outcomes.values(), key=lambda outcome: outcome.place)

    def _attempt(self, *, alone: bool) -> dict[Letter, Outcome]:
        writer, context, request = self._writer, self._context, self._request
        position, letters = writer.position, self._letters.read()
        assert position.topic
        settled = still_valid(position.settled, context.settings, context.cluster)
        unsettled = [
            each for each in letters if each.is_open(settled) and not each.is_ahead_of(position.topic)
        ]
        turn = _Round(letters, position.topic, [each for each in unsettled if not self._is_done(each)])
        if not request.discard:
            self._letters.look_up(turn.open, turn.cursor)
        wanted = []
        for letter in turn.open:
            if not request.discard and letter.has_landed(settled):
                turn.decide(letter, Fate.NEEDLESS, "the table already has its record")
            elif letter.last.origin in self._outcomes or not (
                request.only is None or letter.place in request.only
            ):
                continue
            elif request.discard:
                turn.decide(letter, Fate.DISCARDED)
            elif not alone or self._why_alone(letter):
                wanted.append(letter)

        transaction_id = writer.transaction_id(position.epoch, "replay", position.sequence)
        plan = self._plan(turn, self._readable(turn, wanted), transaction_id, alone=alone)
        done = {letter for letter, outcome in turn.outcomes.items() if outcome.fate != Fate.OPEN}
        left = len(unsettled) - len(done)
        if not request.dry_run and (done or (not alone and left != position.open_letters)):
            writer.commit(
                replace(plan, late=0),
                transaction_id,
                records=sum(outcome.fate == Fate.LANDED for outcome in turn.outcomes.values()),
                announced=False,
                settled=self._letters.settling(letters, done, settled) if letters else None,
                open_letters=left,
            )
        return turn.outcomes

    def _is_done(self, letter: Letter) -> bool:
        """A dry run must go on as if its first commit had been made."""
        outcome = self._outcomes.get(letter.last.origin)
        return outcome is not None and outcome.fate != Fate.OPEN

    def _readable(self, turn: _Round, letters: Sequence[Letter]) -> dict[Letter, Change]:
        records, resync = {}, self._writer.position.resync
        for letter in letters:
            corrected = (self._request.only or {}).get(letter.place)
            if resync and (letter.last.sequence or 0) <= resync.began_in:
                fate, tense = (
                    (Fate.NEEDLESS, "has replaced") if resync.finished else (Fate.OPEN, "is replacing")
                )
                turn.decide(letter, fate, f"a resync {tense} its row")
            elif not (record := letter.holding(corrected) if corrected else letter.record):
                turn.decide(letter, Fate.OPEN, "its value was withheld, and the topic no longer holds it")
            elif (cause := self._why_alone(letter)) and (problem := self._why_not_alone(letter)):
                turn.decide(letter, Fate.OPEN, f"{cause}, and {problem}; {_SEND_AGAIN}")
            else:
                records[letter] = record
        changes = self._reading.changes(RecordBatch.from_records(list(records.values()))) if records else []
        for letter, change in zip(records, changes, strict=True):
            if change.problem or change.truncates:
                turn.decide(
                    letter, Fate.OPEN, change.problem or "a truncate cannot be replayed; use `resync`"
                )
        return {
            letter: change
            for letter, change in zip(records, changes, strict=True)
            if letter not in turn.outcomes
        }

    def _why_alone(self, letter: Letter) -> str | None:
        """Why the records after it cannot be applied again, if they cannot."""
        strategy, file = self._writer.strategy, self._writer.position.file
        if not letter.original:
            return "the topic no longer holds the records after it"
        # A history with an order splices them in before the file's changes.
        overwrites = strategy.is_keyed and not (strategy.current_flag and strategy.order_by)
        if overwrites and file and file.sequence >= (letter.last.sequence or 1):
            return "a file has been applied since"
        return None

    def _why_not_alone(self, letter: Letter) -> str | None:
        writer, ordering = self._writer, self._writer.position.ordering
        if not writer.strategy.is_keyed:
            return "one may be a truncate" if writer.source.on_truncate == "apply" else None
        if not writer.strategy.order_by:
            return "without `merge.order_by` it could overwrite a newer row"
        if letter.sent_at < now_ms() - writer.source.merge.remember_deletes * 1000:
            return "it is older than `merge.remember_deletes`"
        if ordering.unordered_in >= (letter.last.sequence or 1) if ordering else writer.state.columns:
            return "some changes since had no order"
        return None

    def _plan(self, turn: _Round, letters: dict[Letter, Change], transaction_id: str, *, alone: bool) -> Plan:
        unfit: set[Place] = set()
        while letters := self._unblocked(turn, letters):
            changes, earlier = (list(letters.values()), set()) if alone else self._with_others(turn, letters)
            changes = [change for change in changes if change.place not in unfit]
            letters = {letter: each for letter, each in letters.items() if letter not in turn.outcomes}
            if not letters:
                break
            origins = {change.place: origin for origin, change in enumerate(changes)}
            replay = Replay(
                [origins[each.place] for each in letters], [origins[at] for at in earlier - unfit], alone
            )
            decoded = self._decoder.decode(RecordBatch.from_records([change.record for change in changes]))
            plan = self._writer.plan(decoded, transaction_id, ordered=turn.cursor.is_ordered, replay=replay)
            if not (bad := [(changes[each.origin], each.reason) for each in plan.rejected]):
                for letter in letters:
                    turn.decide(letter, Fate.LANDED)
                return plan
            if spared := earlier.intersection(change.place for change, _ in bad):
                unfit |= spared
            else:
                self._refuse(turn, letters, bad)
        return self._writer.plan(ChangeBatch(), transaction_id)

    def _unblocked(self, turn: _Round, letters: dict[Letter, Change]) -> dict[Letter, Change]:
        """A correction is not in the topic, so an earlier letter that landed afterwards would undo it."""
        waiting: dict[object, Letter] = {}
        for letter in turn.open if self._writer.strategy.is_keyed else ():
            outcome = turn.outcomes.get(letter)
            if outcome is None and letter in letters:
                if earlier := waiting.get(letter.kafka_key):
                    reason = f"the letter at offset {earlier.last.offset} may be for the same row"
                    turn.decide(letter, Fate.OPEN, f"{reason}; mend or discard that one first")
            elif outcome is None or outcome.fate == Fate.OPEN:
                waiting.setdefault(letter.kafka_key, letter)
        return {letter: change for letter, change in letters.items() if letter not in turn.outcomes}

    def _with_others(self, turn: _Round, letters: dict[Letter, Change]) -> tuple[list[Change], set[Place]]:
        """As `in_sequence` gives them."""
        own, writer = list(letters.values()), self._writer
        if not (writer.strategy.is_keyed or writer.source.on_truncate == "apply"):
            return own, set()
        found = self._later.following(own, turn.cursor)
        # Of the other letters, only those whose records were good after all are in the table.
        others = {letter.place: letter for letter in turn.letters if letter.is_of(turn.cursor)}
        met = [others[change.place] for change in found if change.place in others]
        self._letters.look_up(sorted(met, key=lambda letter: letter.place), turn.cursor)
        dead = {letter.place for letter in met if not letter.has_landed(None)} | {each.place for each in own}
        changes, earlier = in_sequence(own, (each for each in found if each.place not in dead))
        if not self._needs_earlier:
            changes, earlier = [change for change in changes if change.place not in earlier], set()
        if writer.strategy.is_keyed:
            return changes, earlier
        last = max((at for at, change in enumerate(changes) if change.truncates), default=0)
        for letter, change in letters.items():
            if change in changes[:last]:
                turn.decide(letter, Fate.NEEDLESS, "the table was truncated after it")
        return [change for change in changes[last:] if change in own], set()

    def _refuse(self, turn: _Round, letters: dict[Letter, Change], bad: list[tuple[Change, str]]) -> None:
        reasons = {change.place: reason for change, reason in bad}
        if own := [letter for letter in letters if letter.place in reasons]:
            for letter in own:
                turn.decide(letter, Fate.OPEN, reasons[letter.place])
            return
        later, reason = bad[0]
        related = [
            letter
            for letter, change in letters.items()
            if change.keys & later.keys or change.record.key == later.record.key
        ]
        for letter in related or letters:
            cause = f"the record at offset {later.record.offset} is for the same row, and is bad now"
            turn.decide(letter, Fate.OPEN, f"{cause}: {reason}")
