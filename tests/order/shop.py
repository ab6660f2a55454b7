"""A deployment that is sent the records of `events.py`."""

import json
import logging.handlers
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from confluent_kafka import OFFSET_END, TopicPartition
from confluent_kafka.admin import AdminClient
from typer.testing import CliRunner

from streamer.cli.main import build_app
from streamer.config.loading import load_settings
from streamer.core.errors import ConfigError, StreamerError
from streamer.core.records import Record
from streamer.pipeline.worker import Worker
from tests.pipeline.conftest import Shop
from tests.support.guides import block_of
from tests.support.service import ROOT


def in_process(*arguments, input=None):
    """A command without the seconds that starting a program takes."""
    arguments = list(map(str, arguments))
    result = CliRunner().invoke(build_app([]), arguments, input=input)
    if isinstance(error := result.exception, StreamerError):
        return subprocess.CompletedProcess(
            arguments, 1 + isinstance(error, ConfigError), result.stdout, str(error)
        )
    if error and not isinstance(error, SystemExit):
        raise error
    return subprocess.CompletedProcess(arguments, result.exit_code, result.stdout, result.stderr)


class OrderShop(Shop):
    def send(self, events, **options):
        super().send([(e.key, e.value, e.headers) if isinstance(e, Record) else e for e in events], **options)

    def values(self, column="v"):
        return {row["id"]: row[column] for row in self.table.rows() if row.get("_current", True)}

    def command(self, name, *arguments, input=None):
        return in_process(name, self.config, *arguments, input=input)

    def run_until_idle(self, expect=0):
        """Returns what it logged."""
        logged = logging.handlers.BufferingHandler(10_000)
        logging.getLogger("streamer").addHandler(logged)
        try:
            has_succeeded = Worker(load_settings(self.config, ())).run_until_idle()
        finally:
            logging.getLogger("streamer").removeHandler(logged)
        text = "\n".join(record.getMessage() for record in logged.buffer)
        assert (has_succeeded, "Unexpected" in text) == (not expect, False), text
        return text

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

    def lose_records(self, topic=None):
        """As retention does."""
        admin = AdminClient({"bootstrap.servers": self.bootstrap})
        for answer in admin.delete_records([TopicPartition(topic or self.topic, 0, OFFSET_END)]).values():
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


def follow(page, containing, folder, input="", replacing=("", ""), **environment):
    """Run a guide's block of commands in a shell. Returns what it printed."""
    script = re.sub(r"(?m)^ +", "", block_of(page, "sh", containing)).replace(*replacing)
    program = f'streamer() {{ {shlex.quote(sys.executable)} -m streamer "$@"; }}\n'
    done = subprocess.run(
        ["bash", "-ec", program + script],
        cwd=Path(folder),
        env=os.environ | environment,
        input=input,
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr
