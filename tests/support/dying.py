"""Runs `streamer`, and sends it kill -9 at a chosen step.

    python -m tests.support.dying before:streamer.pipeline.writer:Writer.commit:2 run CONFIG

dies before the second call of that function; `after:` dies when the second has returned.
"""

import importlib
import itertools
import os
import signal
import sys
from functools import reduce

from streamer.cli.main import main

WRITE = "streamer.pipeline.writer:Writer.commit"
ANNOUNCE = "streamer.kafka.publisher:Publisher.announce"


def arm(point):
    when, module, path, nth = point.split(":")
    *holders, name = path.split(".")
    holder = reduce(getattr, holders, importlib.import_module(module))
    original, calls = getattr(holder, name), itertools.count(1)

    def dying(*arguments, **options):
        if when == "before" and next(calls) == int(nth):
            os.kill(os.getpid(), signal.SIGKILL)
        result = original(*arguments, **options)
        if when == "after" and next(calls) == int(nth):
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(holder, name, dying)


if __name__ == "__main__":
    arm(sys.argv[1])
    main(sys.argv[2:])
