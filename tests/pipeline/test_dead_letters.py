"""G5: nothing is dropped in silence."""

import base64
import io
import json

import fastavro
from confluent_kafka import Producer

from tests.support.model import inserts
from tests.support.raw_producer import send_raw
from tests.support.service import metric

ROW = {
    "type": "record",
    "name": "Order",
    "fields": [
        {"name": "op", "type": "string"},
        {"name": "id", "type": "long"},
        {"name": "v", "type": "string"},
    ],
}


def avro(schema_id, schema, row):
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, row)
    return b"\0" + schema_id.to_bytes(4, "big") + body.getvalue()


def with_registry(shop, registry, **pipeline):
    shop.kafka.create_topic(shop.topic)
    shop.configure(shop.pipeline(**pipeline), schema_registry={"url": registry.url})
    return registry.register(f"{shop.topic}-value", ROW)


def test_a_value_that_does_not_fit_keeps_its_bytes_position_and_reason(shop):
    shop.set_up()
    producer = Producer({"bootstrap.servers": shop.bootstrap})
    values = [json.dumps({"op": "i", "id": n, "qty": qty}).encode() for n, qty in enumerate([1, "many", 3])]
    for n, value in enumerate(values):
        producer.produce(shop.topic, value, f'{{"id": {n}}}', headers=[("trace", b"\xff")])
    producer.flush(30)
    assert "1 dead letter" in shop.run_until_idle()

    assert sorted((row["id"], row["qty"]) for row in shop.table.rows()) == [(0, 1), (2, 3)]
    (letter,) = shop.dead_letters()
    headers = dict(letter.headers())
    assert (letter.key(), letter.value(), headers["trace"]) == (b'{"id": 1}', values[1], b"\xff")
    origin = [headers[f"streamer.{name}"].decode() for name in ("table", "topic", "partition", "offset")]
    assert origin == ["orders", shop.topic, "0", "1"]
    assert b"'qty'" in headers["streamer.reason"]

    assert "'qty'" in shop.command("dead-letters").stdout
    exported = json.loads(shop.command("dead-letters", "--table", "orders", "--output", "jsonl").stdout)
    assert (exported["offset"], exported["value"]) == (1, values[1].decode())
    assert exported["headers"] == [{"name": "trace", "value_base64": base64.b64encode(b"\xff").decode()}]


def test_corrupt_messages_of_every_kind_leave_their_neighbours_alone(shop, registry):
    schema_id = with_registry(shop, registry)
    good, text = avro(schema_id, ROW, inserts([999])[0]), json.dumps(inserts([999])[0]).encode()
    corrupt = [
        *(b"", b"\0", b"\0\0\0", good[:5], good[:-1], good[:7], b"\0\x7f\0\0\0" + good[5:]),
        good[:5] + b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f",  # a length of exabytes
        good[:5] + b"\xff" * 40,
        good[:-1] + b"\xff",
        *(text[:-1], text + text, text + b"\n" + text, text.replace(b"row", b"\xff\xfe"), b"[" * 100_000),
        *(
            b"[1]",
            b"7",
            b'"text"',
            b"{}",
            b'{"op": "i"}',
            b'{"op": "i", "id": null}',
            b'{"op": "x", "id": 999}',
        ),
    ]
    records = []
    for n, bad in enumerate(corrupt):
        row = inserts([n])[0]
        records += [(None, avro(schema_id, ROW, row) if n % 2 else json.dumps(row)), (None, bad)]
    trailing = avro(schema_id, ROW, inserts([100])[0]) + b"\n"
    shop.send([*records, (None, trailing)])
    shop.run_until_idle()
    assert shop.ids() == [*range(len(corrupt)), 100]
    assert {row["v"] == f"row {row['id']}" for row in shop.table.rows()} == {True}
    assert [letter.value() for letter in shop.dead_letters()] == corrupt


def test_several_schema_versions_in_one_batch(shop, registry):
    first = with_registry(shop, registry, batch={"max_wait": "1m"})
    wider = {**ROW, "fields": [{"name": "tier", "type": ["null", "string"]}, *ROW["fields"]]}
    second = registry.register(f"{shop.topic}-value", wider)
    shop.send(
        (None, value)
        for value in [
            avro(first, ROW, {"op": "i", "id": 1, "v": "a"}),
            avro(second, wider, {"op": "u", "id": 1, "v": "b", "tier": "gold"}),
            avro(first, ROW, {"op": "u", "id": 1, "v": "c"}),
        ]
    )
    shop.run_until_idle()
    assert shop.table.rows() == [{"id": 1, "v": "c", "tier": "gold"}]
    assert len(shop.events()) == 1


def test_a_registry_outage_is_waited_out(shop, registry):
    schema_id = with_registry(shop, registry)
    registry.outage = 503
    shop.send([(None, avro(schema_id, ROW, inserts([1])[0]))])
    worker = shop.start()
    worker.wait_until(lambda: metric(worker, "streamer_retries_total"), "a retry")
    registry.outage = None
    worker.wait_until(lambda: shop.ids() == [1], "the row")
    assert shop.dead_letters() == []


def test_a_letter_too_large_for_its_topic_keeps_its_origin(shop):
    shop.kafka.create_topic(f"{shop.name}.dead-letters", config={"max.message.bytes": 5000})
    shop.set_up()
    shop.send([*inserts([1]), (None, b"small"), (b"key", b"x" * 100_000), (None, b"small too")])
    shop.run_until_idle()
    letters = {int(dict(letter.headers())["streamer.offset"]): letter for letter in shop.dead_letters()}
    assert {offset: letter.value() for offset, letter in letters.items()} == {
        1: b"small",
        2: None,
        3: b"small too",
    }
    assert dict(letters[2].headers())["streamer.reason"]


def test_excluded_columns_reach_neither_the_table_nor_a_dead_letter(shop):
    shop.set_up(exclude_columns=["ssn"])
    shop.send([{"op": "i", "id": 1, "v": 1, "ssn": "123-45"}, {"op": "?", "id": 2, "ssn": "123-45"}])
    assert "123-45" not in shop.run_until_idle()
    assert shop.table.rows() == [{"id": 1, "v": 1}]
    (letter,) = shop.dead_letters()
    assert letter.value() is None
    assert "123-45" not in str(letter.headers())


def test_a_long_run_of_bad_records_stops_the_pipeline(shop):
    shop.set_up(batch={"max_rows": 600, "max_wait": "1m"})
    shop.send([(None, b"junk")] * 999 + inserts([1]) + [(None, b"junk")] * 1000)
    said = shop.run_until_idle(expect=1)
    assert "1000 records in a row" in said
    assert "`format`" in said
    assert shop.ids() == [1]
    assert len(shop.dead_letters()) == shop.events()[-1]["offsets"][0]["last"]


def test_header_names_that_are_not_text_harm_nothing(shop, registry):
    schema_id = with_registry(shop, registry)
    shop.send(inserts([1]))
    for value in (avro(schema_id, ROW, inserts([2])[0]), b"bad", json.dumps(inserts([3])[0]).encode()):
        send_raw(shop.bootstrap, shop.topic, b"key", value, [(b"trace", b"1"), (b"\xff", b"2")])
    shop.run_until_idle()
    assert shop.ids() == [1, 2, 3]
    (letter,) = shop.dead_letters()
    assert (letter.value(), letter.headers()[0]) == (b"bad", ("streamer.omitted", b"headers"))
