"""Reading the dead-letter topic."""

import base64
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain

from streamer.config.settings import Settings
from streamer.core.position_parts import Settled
from streamer.core.records import Headers, Record
from streamer.kafka.cluster import Cluster
from streamer.kafka.publisher import HEADER_PREFIX
from streamer.kafka.scan import scan_topic

# A record's topic, partition and offset.
Place = tuple[str, int, int]
_NUMBERS = ("sequence", "commit_time")


@dataclass(frozen=True)
class DeadLetter:
    """A crash or a reset may send one record several times. Each of those is a copy."""

    table: str
    topic: str
    partition: int
    offset: int
    reason: str
    # What the letter leaves out of the original: value, record or headers.
    omitted: str | None
    # As it lies in the dead-letter topic.
    record: Record
    # The original's, as its header has it.
    timestamp: str = ""
    # The sequence and the epoch millisecond of the commit that was to pass it, and its topic's id. Letters
    # of the first release have none of these.
    sequence: int | None = None
    commit_time: int | None = None
    topic_id: str | None = None

    @property
    def place(self) -> Place:
        return self.topic, self.partition, self.offset

    @property
    def origin(self) -> tuple[object, ...]:
        """Equal for the copies of one record."""
        return self.table, *self.place, self.timestamp

    @property
    def own_headers(self) -> Headers:
        return [header for header in self.record.headers or () if not header[0].startswith(HEADER_PREFIX)]

    def is_in(self, settled: Settled | None) -> bool:
        return settled is not None and settled.has(self.record.partition or 0, self.record.offset or 0)

    def as_json(self) -> dict[str, object]:
        return {
            "table": self.table,
            "topic": self.topic,
            "partition": self.partition,
            "offset": self.offset,
            "reason": self.reason,
            "time": datetime.fromtimestamp((self.record.timestamp or 0) / 1000, UTC).isoformat(),
            "omitted": self.omitted,
            **_as_text("key", self.record.key),
            **_as_text("value", self.record.value),
            "headers": [{"name": name, **_as_text("value", value)} for name, value in self.own_headers],
        }


def read_copies(settings: Settings, cluster: Cluster) -> Iterator[DeadLetter]:
    topic = settings.dead_letters_topic
    for record in chain.from_iterable(scan_topic(settings, topic, cluster.topics().get(topic, 0))):
        # Ours come last, so they override any of the same name on the original record.
        facts = {
            name.removeprefix(HEADER_PREFIX): value.decode(errors="replace")
            for name, value in record.headers or ()
            if name.startswith(HEADER_PREFIX) and value is not None
        }
        origin = tuple(facts.get(name, "") for name in ("table", "topic", "partition", "offset", "timestamp"))
        if all(origin):
            table, source, partition, offset, timestamp = origin
            numbers = {
                name: int(text) for name, text in facts.items() if name in _NUMBERS and text.isdecimal()
            }
            yield DeadLetter(
                table,
                source,
                int(partition),
                int(offset),
                facts["reason"],
                facts.get("omitted"),
                record,
                timestamp,
                numbers.get("sequence"),
                numbers.get("commit_time"),
                facts.get("topic_id"),
            )


def with_states(
    copies: Iterable[DeadLetter], settled: Mapping[str, Settled | None]
) -> Iterator[tuple[DeadLetter, bool]]:
    """Each letter once, and whether it is open. One that was settled and then sent again comes twice."""
    seen = set()
    for letter in copies:
        is_open = not letter.is_in(settled.get(letter.table))
        if (letter.origin, is_open) not in seen:
            seen.add((letter.origin, is_open))
            yield letter, is_open


def still_valid(settled: Settled | None, settings: Settings, cluster: Cluster) -> Settled | None:
    """A dead-letter topic that was made anew uses its offsets again."""
    if settled is None or settings.dead_letters_topic not in cluster.topics():
        return None
    return settled if cluster.describe(settings.dead_letters_topic).id == settled.topic_id else None


def _as_text(name: str, data: bytes | None) -> dict[str, str | None]:
    try:
        return {name: None if data is None else data.decode()}
    except UnicodeDecodeError as error:
        return {f"{name}_base64": base64.b64encode(error.object).decode()}
