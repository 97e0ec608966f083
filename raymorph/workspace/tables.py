"""The tables' columns, and their Parquet files. docs/workspace.md says what each column means."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from raymorph.errors import Damaged, first_line
from raymorph.storage.paths import StoragePath
from raymorph.training.wali_settings import SWEPT
from raymorph.workspace.records import REPAIR

_RECORD_KEY = b"raymorph"
_CHECKSUM_KEY = b"raymorph.sha256"
_BLANK_CHECKSUM = b"0" * 64
_READ_AHEAD_BYTES = 1 << 15  # Neighbouring small columns come in one request.
# Small row groups let a reader take a few images, or a shard's pairs, without the rest.
_ROWS_PER_GROUP = 4096
_IMAGES_PER_GROUP = 64


def _columns(column_type: pa.DataType, *names: str) -> list[tuple[str, pa.DataType]]:
    return [(name, column_type) for name in names]


def _text(*names: str) -> list[tuple[str, pa.DataType]]:
    return _columns(pa.string(), *names)


_VECTOR = pa.list_(pa.float32())
_IMAGE = ("image", pa.binary())
_LANDMARKS = ("landmarks", pa.list_(_VECTOR))

FACES = pa.schema(
    [
        *_text("face_id", "collection", "source", "subject", "split", "role", "sitting"),
        ("identified", pa.bool_()),
        _IMAGE,
        _LANDMARKS,
    ]
)
SPLITS = pa.schema([*_text("collection", "subject", "split"), ("face_ids", pa.list_(pa.string()))])
REJECTS = pa.schema(_text("collection", "source", "reason", "file_id"))
CROPS = pa.schema(  # the temporary parts in which prepare keeps its crops until it stores them as faces
    [
        *_text("face_id", "reason"),
        _IMAGE,
        _LANDMARKS,
        ("embedding", _VECTOR),
        ("thumbnail", pa.binary()),
        ("pixels", pa.int64()),
    ]
)
PAIRS = pa.schema(_text("pair_set", "face_a", "face_b", "name"))
EMBEDDINGS = pa.schema([*_text("face_id", "key", "system"), ("embedding", _VECTOR)])
LATENTS = pa.schema([*_text("face_id", "key"), ("latent", _VECTOR), ("embeddings", pa.list_(_VECTOR))])
MORPHS = pa.schema(
    [
        *_text("morph_id", "run", "method", "pair_set", "face_a", "face_b", "subject_a", "subject_b", "split"),
        ("blend", pa.float64()),
        ("view", pa.list_(pa.float64())),
        _IMAGE,
    ]
)
FAILURES = pa.schema(_text("morph_id", "run", "pair_set", "face_a", "face_b", "reason"))
MORPH_EMBEDDINGS = pa.schema([*_text("morph_id", "key", "system"), ("embedding", _VECTOR)])
DETECTIONS = pa.schema([*_text("morph_id"), ("face_found", pa.bool_())])
METRICS = pa.schema(
    [
        *_text("run", "method", "pair_set", "collection", "system"),
        *_columns(pa.bool_(), "white_box", "selection", "unseen"),
        ("fmr", pa.float64()),
        *_text("medium", "metric"),
        *_columns(pa.float64(), "value", "low", "high"),
        *_columns(pa.int64(), "n", "attempts", "systems"),
        ("deployed", pa.bool_()),
        *_text("attribute", "group", "trained_on", "split"),
        ("recognises", pa.bool_()),
    ]
)
RECONSTRUCTIONS = pa.schema([*_text("face_id", "run"), _IMAGE])
DETECTOR_SCORES = pa.schema(
    [*_text("key", "detector", "trained_on", "fold", "kind", "method", "id", "probe"), ("score", pa.float64())]
)
TRIALS = pa.schema(
    [
        *_text("trial", "purpose", "status"),
        *_columns(pa.int64(), "seed", "step"),
        *[(f"gamma_{name}", pa.float64()) for name in SWEPT],
        *_columns(pa.float64(), "objective", "likeness", "faceness"),
    ]
)
INVENTORY = pa.schema([*_text("path", "sha256"), ("copy", pa.binary())])
SCHEMAS = {
    "faces": FACES,
    "splits": SPLITS,
    "rejects": REJECTS,
    "pairs": PAIRS,
    "embeddings": EMBEDDINGS,
    "latents": LATENTS,
    "morphs": MORPHS,
    "failures": FAILURES,
    "morph_embeddings": MORPH_EMBEDDINGS,
    "detections": DETECTIONS,
    "metrics": METRICS,
    "reconstructions": RECONSTRUCTIONS,
    "detector_scores": DETECTOR_SCORES,
}
"""The schema of each table that is a folder of parts, by the folder's name."""


class Footer(NamedTuple):
    """What a Parquet file says about itself."""

    row_count: int
    record: Any
    """The record that `parquet_bytes` was given, or None."""


def parquet_bytes(schema: pa.Schema, rows: Iterable[Mapping[str, Any]] | pa.Table, record: object = None) -> bytes:
    """A whole Parquet file, built in memory. Its footer holds the `record`, a JSON-like value that says what made it.

    The footer also holds the SHA-256 of the file as it was with zeros in that place, so both are stored in one write.
    """
    schema = schema.with_metadata({_RECORD_KEY: json.dumps(record)})
    table = rows.cast(schema) if isinstance(rows, pa.Table) else pa.Table.from_pylist(list(rows), schema)
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, schema, write_page_checksum=True) as writer:
        writer.write_table(table, row_group_size=_IMAGES_PER_GROUP if "image" in schema.names else _ROWS_PER_GROUP)
        writer.add_key_value_metadata({_CHECKSUM_KEY: _BLANK_CHECKSUM})
    data = sink.getvalue().to_pybytes()
    return _replace_last(data, _BLANK_CHECKSUM, _sha256(data))


def read_table(path: StoragePath, columns: Sequence[str] | None = None, whole: bool = False) -> pa.Table:
    """Reads some or all columns. `whole` fetches the file in one request, which is quicker if they are most of it."""
    with _damage_explained(path):
        data = path.read_bytes() if whole or columns is None else None
    with _open_parquet(path, data) as file:
        return file.read(columns, use_threads=False)


def read_where(path: StoragePath, columns: Sequence[str], key: str, values: Sequence[str]) -> pa.Table:
    """Reads the rows in which the column `key` has one of the values. Other row groups are not fetched."""
    value_set = pa.array(values, pa.string())
    with _open_parquet(path) as file:
        groups = []
        for group in range(file.num_row_groups):
            keys = file.read_row_group(group, [key], use_threads=False)[key]
            if pc.any(pc.is_in(keys, value_set)).as_py():
                groups.append(group)
        table = file.read_row_groups(groups, columns, use_threads=False)
        return table.filter(pc.is_in(table[key], value_set))


def read_range(path: StoragePath, columns: Sequence[str], start: int, stop: int) -> pa.Table:
    """Reads the rows from `start` up to but not including `stop`. Other row groups are not fetched."""
    with _open_parquet(path) as file:
        group_sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        if stop > sum(group_sizes):
            raise ValueError("it has too few rows")
        group_stops = np.cumsum(group_sizes)
        group_starts = group_stops - group_sizes
        groups = np.flatnonzero((group_starts < stop) & (group_stops > start)).tolist()
        table = file.read_row_groups(groups, columns, use_threads=False)
        return table.slice(start - group_starts[groups[0]], stop - start)


def read_footer(path: StoragePath) -> Footer:
    """Reads a file's number of rows and its record, and none of the rows."""
    with _open_parquet(path) as file:
        metadata = file.metadata.metadata or {}
        return Footer(file.metadata.num_rows, json.loads(metadata.get(_RECORD_KEY, "null")))


def read_checked(path: StoragePath, schema: pa.Schema, needs_checksum: bool) -> pa.Table:
    """Reads the whole table, and raises `Damaged` unless every byte is as it was written.

    A file of format 1 has checksums for its pages only, so it passes only without `needs_checksum`.
    """
    data = path.read_bytes()
    with _open_parquet(path, data) as file:
        metadata = file.metadata.metadata or {}
        checksum = metadata.get(_CHECKSUM_KEY)
        is_intact = _matches_checksum(data, checksum) if checksum else not needs_checksum
        if not is_intact:
            raise ValueError("it does not match its checksum")
        if not _are_columns_of(schema, file.schema_arrow.names):
            raise ValueError("it has the columns of another table")
        return file.read(use_threads=False)


def to_matrix(column: pa.ChunkedArray) -> np.ndarray:
    """A column of vectors of one length, as a writable array of shape (rows, length)."""
    return pc.list_flatten(column).to_numpy().reshape(len(column), -1).copy()


@contextmanager
def _open_parquet(path: StoragePath, data: bytes | None = None) -> Iterator[pq.ParquetFile]:
    """Opens a file, from its `data` if that has been fetched. A `ValueError` in the block counts as damage to it."""
    with _damage_explained(path):
        source = path.open("rb", _READ_AHEAD_BYTES) if data is None else pa.BufferReader(data)
        with source, pq.ParquetFile(source, pre_buffer=False, page_checksum_verification=True) as file:
            yield file


@contextmanager
def _damage_explained(path: StoragePath) -> Iterator[None]:
    """Turns a failure to read the file into `Damaged`."""
    try:
        yield
    except PermissionError:  # It says nothing about the file's content.
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise Damaged(f"{path} cannot be read ({first_line(error)}); {REPAIR}") from None


def _are_columns_of(schema: pa.Schema, names: list[str]) -> bool:
    """Whether some release wrote the table with these columns."""
    if schema is METRICS:
        # Its columns are only ever added at the end, so an older part stops early. Format 1 stopped after `n`.
        return "n" in names and names == METRICS.names[: len(names)]
    return names == schema.names


def _matches_checksum(data: bytes, checksum: bytes) -> bool:
    return _sha256(_replace_last(data, checksum, _BLANK_CHECKSUM)) == checksum


def _sha256(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest().encode()


def _replace_last(data: bytes, old: bytes, new: bytes) -> bytes:
    return new.join(data.rsplit(old, 1))
