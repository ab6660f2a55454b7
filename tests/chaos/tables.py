"""The twelve tables of a fault run: in each mode, on a sound disk, a small one and S3."""

from dataclasses import dataclass, field

import polars as pl
from deltalake import DeltaTable

from tests.chaos.load import COLUMNS


@dataclass(frozen=True)
class Table:
    topic: str
    location: str
    mode: str
    # For workers and for the checks, which reach S3 by different ways.
    connection: dict = field(default_factory=dict, repr=False)
    storage_options: dict | None = field(default=None, repr=False)
    # Whether its events come out of order, and `serial` orders them.
    ordered: bool = False

    def pipeline(self, write_mode):
        destination = {
            "type": "delta",
            "table": self.location,
            "if_table_exists": self.mode,
            "schema_evolution": "update",
            "connection": self.connection,
        }
        if write_mode and self.mode != "append":
            destination["write_mode"] = write_mode
        order = {"order_by": ["serial"]} if self.ordered else {}
        if self.mode == "history":
            order["untracked"] = ["serial"]
        return {
            "topic": self.topic,
            "columns": COLUMNS,
            # Across a broker restart the producer may repeat an event, and only these rules settle that.
            "merge": {"on": ["id"], "rules": "upsert", **order},
            "destination": destination,
        }

    def rows(self):
        return pl.read_delta(self.location, storage_options=self.storage_options).to_dicts()

    def commits(self):
        """The (sequence, version) of each commit of a batch, from the table's own log."""
        log = DeltaTable(self.location, storage_options=self.storage_options).history()
        return sorted(
            (entry["streamer.position"]["sequence"], entry["version"])
            for entry in log
            if "streamer.position" in entry
        )


def twelve_tables(sound_folder, small_folder, s3, gate):
    places = ["sound"] * 8 + ["small"] * 2 + ["s3"] * 2
    tables = []
    for number, place in enumerate(places):
        mode = "append" if number in (6, 7, 9, 11) else "history" if number == 5 else "merge"
        topic = f"{place}_{mode}_{number}"
        if place == "s3":
            through_gate = {**s3.storage_options, "aws_endpoint_url": gate.url}
            tables.append(Table(topic, s3.url(topic), mode, through_gate, s3.storage_options, number == 10))
        else:
            folder = sound_folder if place == "sound" else small_folder
            tables.append(Table(topic, str(folder / topic), mode, ordered=number in (4, 5)))
    return tables
