"""`streamer maintain`."""

from contextlib import closing
from typing import Annotated

import typer

from streamer.cli.options import Assignments, Config
from streamer.config.loading import load_settings
from streamer.config.pipeline import Pipeline
from streamer.core.errors import Conflict, StreamerError
from streamer.core.secrets import redact
from streamer.pipeline.discovery import choose, current_pipelines
from streamer.pipeline.writer import Writer

# A running worker commits too, and whoever is first wins.
_ATTEMPTS = 3


def command(
    config: Config,
    table: Annotated[
        str | None, typer.Argument(help="A table, or its topic. The default is all.", show_default=False)
    ] = None,
    assignments: Assignments = None,
) -> None:
    """Compact the lake tables now, and expire old snapshots where that is configured."""
    pipelines = current_pipelines(load_settings(config, assignments or ()))
    failed = False
    for pipeline in [choose(pipelines, table)] if table else pipelines:
        try:
            typer.echo(f"{pipeline.table}: {_maintain(pipeline)}")
        except StreamerError as error:
            failed = True
            typer.echo(f"{pipeline.table}: {redact(str(error))}", err=True)
    raise typer.Exit(1 if failed else 0)


def _maintain(pipeline: Pipeline) -> str:
    for _ in range(_ATTEMPTS):
        with closing(Writer(pipeline.destination, pipeline)) as writer:
            if not (writer.sink.capabilities.maintenance or writer.strategy.stamper):
                return "needs no maintenance from Streamer"
            writer.load()
            try:
                return writer.maintain(force=True) or "nothing to do"
            except Conflict:
                continue
    raise Conflict(
        "Another writer kept committing first. A running worker maintains its own tables; "
        "to compact this one fully, stop the worker and try again."
    )
