"""A deployment that is sent the records of `events.py`."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from streamer.core.records import Record
from tests.pipeline.conftest import Shop
from tests.support.guides import block_of
from tests.support.service import ROOT


class OrderShop(Shop):
    def send(self, events, **options):
        super().send([(e.key, e.value, e.headers) if isinstance(e, Record) else e for e in events], **options)

    def values(self, column="v"):
        return {row["id"]: row[column] for row in self.table.rows() if row.get("_current", True)}

    def succeed(self, *arguments, expect=0, **options):
        """Returns all that the command printed."""
        result = self.command(*arguments, **options)
        assert (result.returncode, "Traceback" in result.stderr) == (expect, False), (
            result.stdout + result.stderr
        )
        return result.stdout + result.stderr

    def letters(self):
        return [
            json.loads(line) for line in self.command("dead-letters", "--output", "jsonl").stdout.splitlines()
        ]

    def corrected(self, change, only=lambda letter: True):
        """The path of an export whose values went through `change`."""
        path = self.folder / "letters.jsonl"
        letters = [each | {"value": change(each["value"])} for each in self.letters() if only(each)]
        path.write_text("\n".join(map(json.dumps, letters)))
        return path

    def lose_records(self, before=-1):
        """As retention does."""
        admin = AdminClient({"bootstrap.servers": self.bootstrap})
        for answer in admin.delete_records([TopicPartition(self.topic, 0, before)]).values():
            answer.result()

    def die(self, point, *arguments):
        """Whether the command got as far as `point`, as `tests/support/dying.py` takes it."""
        command = [
            sys.executable,
            "-m",
            "tests.support.dying",
            point,
            arguments[0],
            self.config,
            *arguments[1:],
        ]
        return subprocess.run(command, capture_output=True, cwd=ROOT, timeout=100).returncode == -9


def follow(page, containing, folder, **environment):
    """Run a guide's block of commands in a shell. Returns what it printed."""
    script = re.sub(r"(?m)^ +", "", block_of(page, "sh", containing))
    program = f'streamer() {{ {shlex.quote(sys.executable)} -m streamer "$@"; }}\n'
    answers = environment.pop("input", "")
    done = subprocess.run(
        ["bash", "-ec", program + script],
        cwd=Path(folder),
        env=os.environ | environment,
        input=answers,
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr
