"""One fault run: start everything, inflict the faults under load, let it settle, and check the result."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from tests.chaos import verdict
from tests.chaos.disk import SmallDisk
from tests.chaos.faults import Faults, plan
from tests.chaos.fleet import Fleet
from tests.chaos.gate import Gate
from tests.chaos.load import Load
from tests.chaos.tables import twelve_tables
from tests.rigs.kafka import KafkaBroker
from tests.support.service import QUICK_GROUP, Deployment, read_topic

WORKERS = 3
PARTITIONS = 3
_EVENTS_PER_TABLE_PER_SECOND = 30


def run(folder, s3, seed, count, write_mode=None, report=print):
    """Raises AssertionError or TimeoutError if a guarantee is broken. Returns what happened, in figures."""
    kinds = plan(seed, count)
    with ExitStack() as stack:
        disk = stack.enter_context(SmallDisk(folder / "small"))
        kafka = stack.enter_context(KafkaBroker(folder / "kafka"))
        gate = stack.enter_context(Gate(s3.endpoint))
        tables = twelve_tables(folder / "sound", disk.folder, s3, gate)
        topics = [table.topic for table in tables]
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda topic: kafka.create_topic(topic, PARTITIONS), topics))
        deployment = stack.enter_context(Deployment(folder, kafka.bootstrap, "chaos"))
        deployment.configure(
            *(table.pipeline(write_mode) for table in tables),
            kafka={"bootstrap.servers": kafka.bootstrap, "client.id": "${WORKER}", **QUICK_GROUP},
            batch={"max_wait": "1s"},
        )
        fleet = Fleet(deployment, kafka)
        for _ in range(WORKERS):
            fleet.start()
        seconds = 300 + 20 * count
        disordered = [table.topic for table in tables if table.ordered]
        load = Load(kafka.bootstrap, topics, seed, _EVENTS_PER_TABLE_PER_SECOND, seconds, disordered)
        stack.enter_context(load)
        fleet.wait_until(lambda: all(worker.is_ready() for worker in fleet.running), "the workers")

        Faults(seed, fleet, kafka, gate, disk).inflict(kinds, report)

        load.finish()
        report("settling")
        ends = kafka.end_offsets(dict.fromkeys(topics, PARTITIONS))
        assert sum(ends.values()) >= load.sent, "Kafka has lost records"
        fleet.wait_until(lambda: _announced_ends(deployment.events()) == ends, "every table to catch up")
        for worker in fleet.running.copy():
            fleet.wait_until(worker.is_ready, f"{worker.name} to be ready")
            fleet.stop(worker)
        report("checking")
        assert not fleet.count_in_logs("Traceback"), "A worker's log holds a traceback"
        return {
            "faults": dict(Counter(kinds)),
            "records": sum(ends.values()),
            **_check(deployment, tables),
            "stale commits refused": fleet.count_in_logs("Another writer"),
        }


def _announced_ends(events):
    ends = {}
    for offsets in (offsets for event in events for offsets in event["offsets"]):
        place = offsets["topic"], offsets["partition"]
        ends[place] = max(ends.get(place, 0), offsets["last"] + 1)
    return ends


def _check(deployment, tables):
    events = deployment.events()
    origins = {_origin(dict(letter.headers())) for letter in deployment.dead_letters()}
    commits = 0
    for table in tables:
        messages = read_topic(deployment.bootstrap, table.topic)
        records = [verdict.Record(each.partition(), each.offset(), each.value()) for each in messages]
        logged = table.commits()
        verdict.check_rows(table, records, table.rows())
        verdict.check_commits(table, records, logged, events)
        verdict.check_dead_letters(table, records, origins)
        commits += len(logged)
    return {
        "commits": commits,
        "events sent again": len(events) - commits,
        "dead letters": len(origins),
        "late events": sum({event["id"]: event["late_events"] for event in events}.values()),
    }


def _origin(headers):
    return (
        headers["streamer.topic"].decode(),
        int(headers["streamer.partition"]),
        int(headers["streamer.offset"]),
    )
