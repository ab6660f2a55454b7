"""`streamer dead-letters`."""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated

import typer

from streamer.cli.options import Assignments, Config
from streamer.cli.output import Output, print_jsonl, print_table
from streamer.config.loading import load_settings
from streamer.core.errors import StreamerError
from streamer.core.position_parts import Settled
from streamer.core.secrets import redact
from streamer.kafka.cluster import Cluster
from streamer.kafka.dead_letters import DeadLetter, read_copies, with_states
from streamer.pipeline.discovery import choose, current_pipelines
from streamer.pipeline.status import settled_letters

_LISTED = 100


def command(
    config: Config,
    table: Annotated[str | None, typer.Option(help="Only this table's.", show_default=False)] = None,
    output: Output = "text",
    assignments: Assignments = None,
) -> None:
    """List the records that could not land. With --output jsonl, export them with their bytes."""
    settings = load_settings(config, assignments or ())
    cluster = Cluster(settings.kafka)
    pipelines = {pipeline.table: pipeline for pipeline in current_pipelines(settings, cluster)}
    only = table and choose(list(pipelines.values()), table).table
    settled: dict[str, Settled | None] = {}

    def copies() -> Iterator[DeadLetter]:
        """Only a table that has letters is asked which of them it has settled."""
        for copy in (each for each in read_copies(settings, cluster) if only in (None, each.table)):
            if pipeline := pipelines.pop(copy.table, None):
                try:
                    settled[copy.table] = settled_letters(settings, pipeline, cluster)
                except StreamerError as error:
                    typer.echo(f"{copy.table}: all are shown as open. {redact(str(error))}", err=True)
            yield copy

    letters = (
        letter.as_json() | {"state": "open" if is_open else "settled"}
        for letter, is_open in with_states(copies(), settled)
    )
    if output == "jsonl":
        print_jsonl(letters)
        return
    fields = ("table", "topic", "partition", "offset", "state", "reason")
    rows = [{name: letter[name] for name in fields} for letter in islice(letters, _LISTED)]
    if not rows:
        typer.echo("No dead letters.")
        return
    print_table(rows)
    if more := sum(1 for _ in letters):
        typer.echo(f"And {more} more. --output jsonl exports them all.")
