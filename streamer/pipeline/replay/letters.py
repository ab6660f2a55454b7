"""A table's dead letters, and what Kafka still knows of each."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, groupby

import pyarrow as pa
import pyarrow.compute as pc

from streamer.config.settings import Settings
from streamer.core.events import CommitEvent
from streamer.core.position import TopicCursor
from streamer.core.position_parts import Settled
from streamer.core.records import Record, RecordBatch
from streamer.kafka.cluster import Cluster
from streamer.kafka.dead_letters import DeadLetter, Place, read_copies
from streamer.kafka.scan import scan_topic

# A commit's event is sent after its letters, but maybe by a machine whose clock is behind. Milliseconds.
_CLOCK_SKEW = 3_600_000


@dataclass(eq=False)
class Letter:
    # Oldest first.
    copies: list[DeadLetter]
    # The record itself, while its topic holds it.
    original: Record | None = None
    # The latest commit that read its offset, while the commits topic holds that.
    passed_by: CommitEvent | None = None

    @property
    def last(self) -> DeadLetter:
        return self.copies[-1]

    @property
    def place(self) -> Place:
        return self.last.place

    @property
    def sent_at(self) -> int:
        return self.last.record.timestamp or 0

    @property
    def record(self) -> Record | None:
        """As it first came. None: the letter leaves something out, and the topic has lost it."""
        last = self.last
        if self.original or last.omitted:
            return self.original
        return self.holding(last.record._replace(headers=last.own_headers))

    @property
    def kafka_key(self) -> tuple[object, ...]:
        """Records without a key may be about any row of their partition."""
        return self.last.topic, (self.original or self.last.record).key or self.last.partition

    def holding(self, record: Record) -> Record:
        topic, partition, offset = self.place
        timestamp = int(self.last.timestamp) if self.last.timestamp.isdecimal() else -1
        return record._replace(topic=topic, partition=partition, offset=offset, timestamp=timestamp)

    def is_open(self, settled: Settled | None) -> bool:
        return not all(copy.is_in(settled) for copy in self.copies)

    def has_landed(self, settled: Settled | None) -> bool:
        """A letter is sent before its commit. If that fails, the next attempt may find the record good."""
        if (event := self.passed_by) is None or any(copy.commit_time is None for copy in self.copies):
            return any(copy.is_in(settled) for copy in self.copies) or bool(
                event and not event.counts.dead_letters
            )
        made_at = round(event.time.timestamp() * 1000)
        return all(copy.is_in(settled) for copy in self.copies if copy.commit_time == made_at)

    def is_of(self, cursor: TopicCursor) -> bool:
        """False if its topic has been made anew, or is no longer read."""
        last = self.last
        return any(
            each.topic == last.topic and last.topic_id in (None, each.topic_id) for each in cursor.each
        )

    def is_ahead_of(self, cursor: TopicCursor) -> bool:
        topic, partition, offset = self.place
        reached = next((each.offsets.get(partition, 0) for each in cursor.each if each.topic == topic), 0)
        return self.is_of(cursor) and offset >= reached


class Letters:
    """It remembers what it has read of other topics than the dead letters' own."""

    def __init__(self, settings: Settings, cluster: Cluster, table: str) -> None:
        self._settings, self._cluster, self._table = settings, cluster, table
        self._looked_up: dict[object, Letter] = {}

    def read(self) -> list[Letter]:
        """In the order of their records."""
        copies: dict[object, list[DeadLetter]] = defaultdict(list)
        for copy in read_copies(self._settings, self._cluster):
            if copy.table == self._table:
                copies[copy.origin].append(copy)
        letters = (self._looked_up.get((origin, len(own)), Letter(own)) for origin, own in copies.items())
        return sorted(letters, key=lambda letter: letter.place)

    def look_up(self, letters: Iterable[Letter], cursor: TopicCursor) -> None:
        """Give them their `original` and `passed_by`."""
        new = [
            letter
            for letter in letters
            if letter.is_of(cursor) and (letter.last.origin, len(letter.copies)) not in self._looked_up
        ]
        if not new:
            return
        for topic, own in groupby(new, lambda letter: letter.last.topic):
            self._find_originals(topic, list(own))
        by_partition = defaultdict(list)
        for letter in new:
            by_partition[letter.place[:2]].append(letter)
            self._looked_up[letter.last.origin, len(letter.copies)] = letter
        since = min(letter.copies[0].record.timestamp or 0 for letter in new) - _CLOCK_SKEW
        for event in sorted(self._commits(since), key=lambda event: event.sequence):
            for read in event.offsets:
                for letter in by_partition.get((read.topic, read.partition), ()):
                    if read.first <= letter.last.offset <= read.last:
                        letter.passed_by = event

    def settling(
        self, letters: Sequence[Letter], done: Collection[Letter], before: Settled | None
    ) -> Settled:
        """Runs of settled copies. Other tables' letters may lie within one."""
        copies = sorted(
            (copy.record.partition or 0, copy.record.offset or 0, letter in done or copy.is_in(before))
            for letter in letters
            for copy in letter.copies
        )
        groups = (list(run) for (_, is_settled), run in groupby(copies, lambda c: (c[0], c[2])) if is_settled)
        runs = tuple((run[0][0], run[0][1], run[-1][1]) for run in groups)
        return Settled(topic_id=self._cluster.describe(self._settings.dead_letters_topic).id, runs=runs)

    def _find_originals(self, topic: str, letters: Sequence[Letter]) -> None:
        starts: dict[int, int] = {}
        ends = {}
        for letter in letters:
            _, partition, offset = letter.place
            starts.setdefault(partition, offset)
            ends[partition] = offset + 1
        wanted = {(*letter.place, letter.last.timestamp): letter for letter in letters}
        offsets = pa.array([letter.last.offset for letter in letters], pa.int64())
        for records in scan_topic(self._settings, topic, len(ends), ends, starts):
            for record in RecordBatch(records.table.filter(pc.is_in(records.table["offset"], offsets))):
                if own := wanted.get(
                    (topic, record.partition or 0, record.offset or 0, str(record.timestamp))
                ):
                    own.original = record

    def _commits(self, since: int) -> Iterator[CommitEvent]:
        topic = self._settings.commits_topic
        scan = scan_topic(self._settings, topic, self._cluster.topics().get(topic, 0), since=since)
        own = (
            RecordBatch(run.table.filter(pc.equal(run.table["key"], self._table.encode()))) for run in scan
        )
        for record in chain.from_iterable(own):
            # Anyone may have written to the topic.
            with suppress(ValueError, EOFError):
                yield CommitEvent.from_bytes(record.value or b"")
