"""A steady, seeded stream of changes to every table's topic."""

import json
import logging
import random
import threading

from confluent_kafka import Producer

from tests.support.model import history

COLUMNS = {"id": "int64", "serial": "int64", "a": "int64", "b": "string", "c": "float64"}
BAD_RECORD = b"not an event"

_TICK = 0.1
_BAD_EVERY = 500
# Enough keys that a lost change is often the last of its key, and so shows in the table.
_KEYS = 2000


def _whole_event(rng):
    """Of few keys and values, so that late events often meet a newer change, or one that altered nothing."""
    row = {"op": "u", "a": rng.randrange(2), "b": "text", "c": 0.5}
    return {"id": rng.randrange(_KEYS // 10), **({"op": "d"} if rng.random() < 0.25 else row)}


class Load:
    """It ends by itself after `seconds`. Topics that are `disordered` get late and repeated events."""

    def __init__(self, bootstrap, topics, seed, per_topic_per_second, seconds, disordered=()):
        self._step = max(round(per_topic_per_second * _TICK), 1)
        self._length = self._step * round(seconds / _TICK)
        self._histories = {topic: history(f"{seed} {topic}", self._length, _KEYS) for topic in topics}
        self._serials = dict.fromkeys(topics, range(self._length))
        for topic in disordered:
            rng = random.Random(f"{seed} {topic}")
            self._histories[topic] = [_whole_event(rng) for _ in range(self._length)]
            late = sorted(
                range(self._length), key=lambda n, rng=rng: n + rng.choice([0, 0, rng.randrange(600)])
            )
            self._serials[topic] = [
                rng.choice(late[:at]) if at and at % 9 == 0 else n for at, n in enumerate(late)
            ]
        self._producer = Producer(
            {"bootstrap.servers": bootstrap, "enable.idempotence": True, "log_level": 0},
            logger=logging.getLogger(__name__),
        )
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._produce, daemon=True)
        self._errors = []
        self.sent = 0

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def finish(self):
        self.__exit__()
        assert self._producer.flush(60) == 0, "Kafka has not taken all of the load"
        assert not self._errors, self._errors[0]

    def _produce(self):
        for first in range(0, self._length, self._step):
            for topic, events in self._histories.items():
                for serial in self._serials[topic][first : first + self._step]:
                    self._send(topic, events[serial], serial)
            self._producer.poll(0)
            if self._stop.wait(_TICK):
                return

    def _send(self, topic, event, serial):
        key = json.dumps({"id": event["id"]})
        values = [json.dumps({**event, "serial": serial})]
        if serial % _BAD_EVERY == _BAD_EVERY // 10:
            values.append(BAD_RECORD)
        for value in values:
            self._producer.produce(topic, value, key, on_delivery=self._delivered)
            self.sent += 1

    def _delivered(self, error, _):
        if error:
            self._errors.append(error)
