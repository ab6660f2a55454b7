"""Where in its database's log a Debezium event was written, as text that sorts in that order."""

from collections.abc import Callable

import numpy as np
import polars as pl
import pyarrow as pa

from streamer.decode.packed import buffers_of
from streamer.kernels import is_worth_loading
from streamer.types.sortable import joined, sortable

# Gives a field of the events' `source`.
Field = Callable[[str], pl.Series]

FIELDS = (
    *("connector", "snapshot", "sequence", "lsn", "file", "pos", "row", "ts_ms", "ord"),
    *("commit_lsn", "change_lsn", "event_serial_no", "commit_scn", "scn", "rs_id", "ssn"),
)
# A snapshot holds all of the transaction that it names, so it sorts after that one's changes.
_AFTER_ALL = "~"


def positions(field: Field, is_snapshot: pl.Series) -> pl.Series:
    """Null where an event has none."""
    connectors = field("connector").cast(pl.String)
    first = connectors.drop_nulls().first()
    if first in _READERS and (connectors == first).all():
        found = _READERS[str(first)](field, is_snapshot)
    else:
        # Events that do not name their connector show it by their fields.
        is_unnamed = ~connectors.is_in(list(_READERS)).fill_null(False)
        by_each = (
            pl.when(is_unnamed | connectors.eq_missing(name)).then(read(field, is_snapshot))
            for name, read in _READERS.items()
        )
        found = pl.select(pl.coalesce(by_each)).to_series()
    marks = field("snapshot")
    # Such a row was read at no position: it has none, or that of an unrelated event.
    if marks.dtype == pl.String and (is_incremental := marks.eq_missing("incremental")).any():
        return found.set(is_incremental, None)
    return found


def follows_no_commit(field: Field) -> pl.Series:
    """True in Postgres's first transaction after an initial snapshot."""
    return field("sequence").cast(pl.String).str.starts_with("[null")


def _postgres(field: Field, is_snapshot: pl.Series) -> pl.Series:
    """Transactions are sent as they commit, so an event is never before the commit that `sequence` names.

    The greater of the two comes first. Then comes nothing for a snapshot's row, the event's own if that
    is the lesser, or else `_AFTER_ALL`.
    """
    lsns, sequences = field("lsn"), field("sequence").cast(pl.String)
    is_plain = lsns.dtype == pl.Int64 and is_worth_loading(len(lsns))
    if is_plain and (quick := _postgres_quickly(lsns, sequences, is_snapshot)) is not None:
        return quick
    own = _whole(lsns)
    previous_commit = _whole(sequences.str.splitn('"', 3).struct[1])
    earlier = ((previous_commit > own) & ~is_snapshot).arg_true()
    found = sortable(own, _AFTER_ALL)
    if len(earlier):
        found.scatter(earlier, joined(sortable(part.gather(earlier)) for part in (previous_commit, own)))
    return sortable(own).zip_with(is_snapshot, found) if is_snapshot.any() else found


def _postgres_quickly(lsns: pl.Series, sequences: pl.Series, is_snapshot: pl.Series) -> pl.Series | None:
    from streamer.kernels.positions import LONGEST, write_all

    texts = sequences.fill_null("").rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())
    target, offsets = np.empty(len(lsns) * LONGEST, np.uint8), np.empty(len(lsns) + 1, np.int64)
    flags = is_snapshot.to_numpy().view(np.uint8)
    if not write_all(lsns.fill_null(0).to_numpy(), *buffers_of(texts), flags, target, offsets):
        return None
    valid = np.packbits(lsns.is_not_null().to_numpy(), bitorder="little")
    buffers = map(pa.py_buffer, (valid, offsets, target[: offsets[-1]].copy()))
    return pl.Series(pa.Array.from_buffers(pa.large_string(), len(lsns), list(buffers)))


def _mysql(field: Field, is_snapshot: pl.Series) -> pl.Series:
    file = _whole(field("file").cast(pl.String).str.extract(r"\.(\d+)$"))
    return joined(map(sortable, [file, _whole(field("pos")), _whole(field("row")).fill_null(0)]))


def _sql_server(field: Field, is_snapshot: pl.Series) -> pl.Series:
    """Its numbers are hex of a fixed width."""
    commit, change = (field(name).cast(pl.String).str.to_lowercase() for name in ("commit_lsn", "change_lsn"))
    serial = sortable(_whole(field("event_serial_no")).fill_null(0))
    return joined([commit, change.fill_null(_AFTER_ALL), serial])


def _oracle(field: Field, is_snapshot: pl.Series) -> pl.Series:
    own = _whole(field("scn"))
    commit = _whole(field("commit_scn")).fill_null(own)
    record = field("rs_id").cast(pl.String).str.strip_chars().str.to_lowercase().fill_null("")
    statement = sortable(_whole(field("ssn")).fill_null(0))
    return joined([sortable(commit), sortable(own).set(is_snapshot, _AFTER_ALL), record, statement])


def _mongodb(field: Field, is_snapshot: pl.Series) -> pl.Series:
    """A snapshot's time is the connector's, and no place in the log."""
    return joined(sortable(_whole(field(name))) for name in ("ts_ms", "ord")).set(is_snapshot, None)


def _whole(values: pl.Series) -> pl.Series:
    return values.cast(pl.UInt64, strict=False)


_READERS = {
    "postgresql": _postgres,
    "mysql": _mysql,
    "mariadb": _mysql,
    "sqlserver": _sql_server,
    "oracle": _oracle,
    "mongodb": _mongodb,
}
