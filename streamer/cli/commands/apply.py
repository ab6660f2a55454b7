"""`streamer apply`: a file of changes into a table, without Kafka."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from streamer.cli.options import Assignments
from streamer.config.destinations import delta
from streamer.config.loading import load_settings
from streamer.config.merge import Rules
from streamer.config.pipeline import BatchLimits, Pipeline
from streamer.core.errors import ConfigError
from streamer.files import options
from streamer.files.apply import ApplyJob, apply_file
from streamer.files.progress import Progress
from streamer.files.reader import Limits


def command(
    file: options.File,
    table: Annotated[str | None, typer.Option(metavar="PATH", help="The Delta table.")] = None,
    on: options.On = None,
    format: options.Format = None,
    op_column: options.OpColumn = None,
    rules: Annotated[
        Rules | None, typer.Option(help="How one key's changes combine.", show_default="by format")
    ] = None,
    schema_evolution: Annotated[
        Literal["strict", "update"] | None,
        typer.Option(help="Whether columns are added and widened.", show_default="strict"),
    ] = None,
    watermark_column: Annotated[
        str | None, typer.Option(metavar="COL", help="A column for the transaction id.")
    ] = None,
    batch_rows: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Records in one commit.", show_default="100000")
    ] = None,
    dead_letters: options.DeadLetters = None,
    column: options.Columns = None,
    text_encoding: options.TextEncoding = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Takes the destination and settings from a pipeline.")
    ] = None,
    pipeline: Annotated[
        str | None, typer.Option(metavar="NAME", help="That pipeline's topic or table, if there are several.")
    ] = None,
    assignments: Assignments = None,
    adopt: Annotated[
        bool, typer.Option("--adopt", help="Changes the table's key or mode on purpose, if its rows allow.")
    ] = False,
    backfill: Annotated[
        bool, typer.Option("--backfill", help="The file is a plain export of the source, without operations.")
    ] = False,
) -> None:
    """Merge a file of changes into a table, without Kafka. Repeating a file resumes it."""
    if config and table:
        raise ConfigError("Give either --table or --config, not both.")
    settings = load_settings(config, assignments or ()) if config else None
    if settings:
        base = options.choose_pipeline(settings, pipeline)
        limits = base.batch.over(settings.batch)
    elif table and not (pipeline or assignments):
        base, limits = Pipeline(topic="file", destination=delta.Settings(table=table)), BatchLimits()
    else:
        raise ConfigError(
            "Give --table PATH and --on COL, or --config FILE. --pipeline and --set need --config."
        )
    destination = options.changed(
        base.destination, settings, schema_evolution=schema_evolution, watermark_column=watermark_column
    )
    # An export spells its values as a database does, and not as the topic's records do.
    declared = {
        name: text.partition(" from ")[0] if backfill else text for name, text in base.columns.items()
    }
    source = options.changed(
        base,
        format=format,
        columns={**declared, **options.parse_columns(column)},
        merge=options.changed(base.merge, on=options.parse_names(on), op_column=op_column, rules=rules),
        destination=destination,
    )
    job = ApplyJob(
        file,
        source,
        source.destination,
        Limits(batch_rows or limits.max_rows, limits.max_bytes),
        text_encoding,
        dead_letters,
        source.keeps_bad_values,
        source.max_bad_records_in_a_row,
        adopt,
        backfill,
    )
    with Progress() as progress:
        outcome = apply_file(job, progress)
    typer.echo(outcome)
