"""Reading an export of `streamer dead-letters` whose records have been corrected."""

import base64
from collections import defaultdict
from pathlib import Path
from typing import Any

from streamer.core.errors import ConfigError
from streamer.core.records import Record
from streamer.files.formats import open_with_notices
from streamer.files.input_file import InputFile
from streamer.files.json_values import to_json
from streamer.files.progress import Progress
from streamer.files.reader import BadRecord, Hints, Limits
from streamer.kafka.dead_letters import Place

# By table. None: the letter's value was withheld, and the file gives none.
Corrections = dict[str, dict[Place, Record | None]]


def read_corrections(path: Path, progress: Progress) -> Corrections:
    found: Corrections = defaultdict(dict)
    for chunk in open_with_notices(InputFile(path, None), Hints(), progress).chunks(0, Limits()):
        for number, letter in zip(chunk.span, chunk.values(), strict=True):
            try:
                if isinstance(letter, BadRecord):
                    raise ValueError(letter.reason)
                place = str(letter["topic"]), int(letter["partition"]), int(letter["offset"])
                record = _record(letter)
                if found[str(letter["table"])].setdefault(place, record) != record:
                    raise ValueError("an earlier one corrects the same record in another way")
            except (KeyError, TypeError, ValueError) as error:
                problem = f"it has no {error}" if isinstance(error, KeyError) else str(error)
                raise ConfigError(
                    f"{path}: letter {number + 1} cannot be read: {problem}. Start from the output of "
                    "`streamer dead-letters --output jsonl`, and change only keys, values and headers."
                ) from None
    return found


def _record(letter: dict[str, Any]) -> Record | None:
    value = _bytes(letter, "value")
    if value is None and letter.get("omitted"):
        return None
    # Null is a tombstone, which deletes a row, so it must be written out.
    if not letter.keys() & {"value", "value_base64"}:
        raise KeyError("value")
    headers = [(str(header["name"]), _bytes(header, "value")) for header in letter.get("headers") or ()]
    return Record(value, _bytes(letter, "key"), headers)


def _bytes(fields: dict[str, Any], name: str) -> bytes | None:
    """JSON may be written as text, as it was exported, or as itself."""
    if (given := fields.get(name)) is not None:
        return given.encode() if isinstance(given, str) else to_json(given)
    encoded = fields.get(f"{name}_base64")
    return None if encoded is None else base64.b64decode(encoded, validate=True)
