"""`streamer replay`."""

from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from streamer.cli.options import Assignments, Config
from streamer.cli.output import printable
from streamer.config.loading import load_settings
from streamer.config.pipeline import Pipeline
from streamer.core.errors import ConfigError, StreamerError
from streamer.core.secrets import redact
from streamer.files.corrections import read_corrections
from streamer.files.progress import Progress
from streamer.kafka.dead_letters import read_copies
from streamer.pipeline.committer import check_table_intact
from streamer.pipeline.context import Context
from streamer.pipeline.discovery import choose, current_pipelines
from streamer.pipeline.replay.landing import Fate, Landing, Outcome, Request
from streamer.pipeline.writer import Writer

_EXPLAINED = 20


def command(
    config: Config,
    table: Annotated[str | None, typer.Option(help="Only this table's.", show_default=False)] = None,
    corrected: Annotated[
        Path | None,
        typer.Option("--from", metavar="FILE", help="Only these, from a corrected export of dead-letters."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would happen, and write nothing.")
    ] = False,
    discard: Annotated[
        bool, typer.Option("--discard", help="Settle the letters without applying them.")
    ] = False,
    assignments: Assignments = None,
) -> None:
    """Land the open dead letters, as if their records had been good when they first came."""
    settings = load_settings(config, assignments or ())
    context = Context.of(settings)
    pipelines = current_pipelines(settings, context.cluster)
    with Progress() as progress:
        corrections = read_corrections(corrected, progress) if corrected else None
    for name in sorted(set(corrections or ()).difference(pipeline.table for pipeline in pipelines)):
        raise ConfigError(f"{corrected} has letters of {name!r}, which is the table of no pipeline.")
    if table:
        pipelines = [choose(pipelines, table)]
    else:
        named = (
            {copy.table for copy in read_copies(settings, context.cluster)}
            if corrections is None
            else corrections
        )
        pipelines = [pipeline for pipeline in pipelines if pipeline.table in named]
    failed = False
    with closing(context.leases):
        for pipeline in pipelines:
            request = Request(None if corrections is None else corrections[pipeline.table], discard, dry_run)
            try:
                outcomes = _replay(context, pipeline, request)
            except StreamerError as error:
                failed = True
                typer.echo(f"{pipeline.table}: {redact(str(error))}", err=True)
            else:
                failed |= _report(pipeline.table, outcomes, request)
    if not pipelines:
        typer.echo("No dead letters.")
    raise typer.Exit(1 if failed else 0)


def _replay(context: Context, pipeline: Pipeline, request: Request) -> list[Outcome]:
    with (
        closing(Writer(pipeline.destination, pipeline)) as writer,
        closing(context.open_source(pipeline)) as reader,
    ):
        in_group = reader.group_position()
        writer.state = writer.sink.peek() if request.dry_run else writer.load()
        check_table_intact(pipeline.table, writer.state, in_group)
        if not request.discard:
            writer.check_settings()
        return Landing(context, pipeline, writer, request).run()


def _report(table: str, outcomes: list[Outcome], request: Request) -> bool:
    """Returns whether any letter is left open."""
    counts = Counter(outcome.fate for outcome in outcomes)
    parts = [f"{counts[fate]:,} {fate}" for fate in Fate if counts[fate]]
    if others := len(set(request.only or ()).difference(outcome.place for outcome in outcomes)):
        parts.append(f"{others:,} of the file's not open")
    trial = " (dry run: nothing was written)" if request.dry_run else ""
    typer.echo(f"{table}: {', '.join(parts) or 'no open dead letters'}{trial}.")
    left = [outcome for outcome in outcomes if outcome.fate == Fate.OPEN]
    for outcome in left[:_EXPLAINED]:
        topic, partition, offset = outcome.place
        typer.echo(printable(f"  {topic} {partition}:{offset}: {outcome.reason}"))
    if len(left) > _EXPLAINED:
        typer.echo(f"  And {len(left) - _EXPLAINED:,} more.")
    return bool(left)
