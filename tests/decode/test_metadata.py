"""A change keeps the metadata that is asked for, whatever its encoding, and no other."""

from datetime import UTC, datetime

import polars as pl
import pytest

from streamer.config.source import SourceSettings
from streamer.core.changes import ORIGIN
from streamer.core.records import Record, RecordBatch
from streamer.decode.decoder import Decoder
from tests.decode.wire import avro_body, avro_envelope, avro_record, compact, connect_envelope, event, struct
from tests.support.delta import DeltaUnderTest
from tests.support.writing import Owner

MOMENT = pl.Datetime("us", "UTC")
TYPES = {
    "offset": pl.Int64,
    "op": pl.String,
    "partition": pl.Int32,
    "snapshot": pl.Boolean,
    "source.absent": pl.Null,
    "source.db": pl.String,
    "source.lsn": pl.Int64,
    "source_time": MOMENT,
    "timestamp": MOMENT,
    "topic": pl.String,
    "transaction": pl.String,
}
CONNECT = connect_envelope({"id": "int64"}, {"db": "string", "lsn": "int64", "ts_ms": "int64"})
CONNECT["fields"].append({**struct({"id": "string"}, optional=True), "field": "transaction"})
AVRO = avro_envelope({"id": "long"}, {"db": "string", "lsn": ["null", "long"], "ts_ms": "long"})
AVRO["fields"].append({"name": "transaction", "type": ["null", avro_record("Block", {"id": "string"})]})
WRITERS = {
    "json": compact,
    # Only the careful parser takes a byte-order mark.
    "odd json": lambda value: b"\xef\xbb\xbf" + compact(value),
    "connect": lambda value: compact({"schema": CONNECT, "payload": value}),
    "avro": lambda value: avro_body(AVRO, value),
}


def at(second):
    return datetime.fromtimestamp(second, UTC)


def change(op, before, after, lsn, transaction=None):
    images = (key and {"id": key} for key in (before, after))
    source = {"db": "shop", "lsn": lsn, "ts_ms": 5000}
    return event(op, *images) | {"source": source, "transaction": transaction and {"id": transaction}}


def records(values):
    return RecordBatch.from_records(
        [
            Record(value, b'{"id":9}', None, "shop", 2, 100 + place, 7000 if place else -1)
            for place, value in enumerate(values)
        ]
    )


def decoder(metadata, format="debezium", **settings):
    return Decoder(SourceSettings(format=format, merge={"on": ["id"]}, **settings), metadata=metadata)


def by_origin(changes, *origins):
    return changes.metadata_for(pl.DataFrame({ORIGIN: origins}))


@pytest.mark.parametrize("encoding", ["json", "connect", "avro"])
def test_the_stored_text_of_a_position_is_the_same_in_every_encoding(encoding, tmp_path):
    sources = [
        (900, '[null,"900"]', "true", "r"),
        (1000, '["950","1000"]', "false", "u"),
        (990, '["1010","990"]', "false", "u"),
        (None, '["1010","990"]', "incremental", "r"),
    ]
    texts = dict.fromkeys(("name", "connector", "sequence", "snapshot"), "string")
    avro = avro_envelope({"id": "long"}, texts | {"lsn": ["null", "long"]})
    connect = connect_envelope({"id": "int64"}, texts | {"lsn": "int64"})
    (tmp_path / "schema.avsc").write_bytes(compact(avro))
    write = {
        "json": compact,
        "connect": lambda value: compact({"schema": connect, "payload": value}),
        "avro": lambda value: avro_body(avro, value),
    }[encoding]
    values = [
        event(op, None, {"id": 1})
        | {
            "source": {
                "name": "shop",
                "connector": "postgresql",
                "lsn": lsn,
                "sequence": text,
                "snapshot": mark,
            }
        }
        for lsn, text, mark, op in sources
    ]
    settings = {"avro_schema": tmp_path / "schema.avsc"} if encoding == "avro" else {}
    changes = decoder(["position"], **settings).decode(records([*map(write, values), None]))
    assert by_origin(changes, *range(5))["position"].to_list() == ["C900", "D1000~", "D1010,C990", None, None]


@pytest.mark.parametrize("encoding", WRITERS)
def test_metadata_is_typed_and_null_where_a_record_has_none(encoding, tmp_path):
    # The table's settings have no say in metadata.
    settings = {"exclude_columns": ["db"], "columns": {"lsn": "string"}}
    if encoding == "avro":
        settings["avro_schema"] = tmp_path / "schema.avsc"
        settings["avro_schema"].write_bytes(compact(AVRO))
    events = [change("r", None, 1, None), change("u", 1, 2, 2**60 + 1, "571:9"), change("d", 2, None, 3)]
    changes = decoder(TYPES, **settings).decode(records([*map(WRITERS[encoding], events), None]), 10)
    found = by_origin(changes, 10, 11, 12, 13)
    assert (changes.rejected, found.schema) == ([], TYPES)
    assert found.to_dict(as_series=False) == {
        "offset": [100, 101, 102, 103],
        "op": ["i", "u", "d", "d"],
        "partition": [2] * 4,
        "snapshot": [True, False, False, None],
        "source.absent": [None] * 4,
        "source.db": ["shop"] * 3 + [None],
        "source.lsn": [None, 2**60 + 1, 3, None],
        "source_time": [at(5)] * 3 + [None],
        "timestamp": [None] + [at(7)] * 3,
        "topic": ["shop"] * 4,
        "transaction": [None, "571:9", None, None],
    }


def test_metadata_follows_rows_through_fitting_and_the_collapse(tmp_path):
    reader = decoder(["offset", "source.lsn"])
    first = [change("c", None, 1, 1), change("c", None, 2, 2)]
    changes = reader.decode(records(map(compact, first)))
    changes.extend(reader.decode(records([b"{", compact(change("u", 1, 1, 3))]), 2))
    writer = Owner(DeltaUnderTest(tmp_path).destination()).writer
    rows = writer.plan(changes, "id").write.rows.sort("id")
    assert rows.select("id").hstack(changes.metadata_for(rows)).rows() == [(1, 101, 3), (2, 101, 2)]


def test_flat_rows_and_frames_have_only_what_they_bring():
    reader = decoder(TYPES, "flat")
    for changes, offset in [
        (reader.decode(records([compact({"op": "U", "id": 1, "source": {"lsn": 1}})])), 100),
        (reader.decode_frame(pl.DataFrame({"op": ["U"], "id": [1]})), None),
    ]:
        found = by_origin(changes, 0).select("op", "offset", "source.lsn", "source_time", "snapshot")
        assert found.rows() == [("u", offset, None, None, None)]


def test_odd_metadata_spoils_no_record():
    sources = [
        {"lsn": 1, "ts_us": 1, "ts_ms": 0},
        {"lsn": [2], "ts_ms": 2**62},
        {"ts_ms": "soon"},
        "text",
        None,
    ]
    events = [change("c", None, 1, 0) | {"source": source} for source in sources]
    changes = decoder(["source.lsn", "source_time"]).decode(records(map(compact, events)))
    assert not changes.rejected
    assert by_origin(changes, *range(5)).rows() == [("1", at(1e-6)), ("[2]", None), *[(None, None)] * 3]


def test_nothing_is_kept_unless_it_is_wanted():
    assert decoder([]).decode(records([compact(change("c", None, 1, 1))])).metadata == []
    with pytest.raises(ValueError, match="no metadata called 'lsn'"):
        decoder(["lsn"])
