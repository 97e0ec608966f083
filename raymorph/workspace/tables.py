"""The tables' columns, and their Parquet files. docs/workspace.md says what each column means."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from raymorph.errors import Damaged, first_line
from raymorph.storage.paths import StoragePath
from raymorph.training.wali_settings import SWEPT

_CHECKSUM, _BLANK = b"raymorph.sha256", b"0" * 64
_READ_AHEAD = 1 << 15  # Neighbouring small columns come in one request.
_REMEDY = "restore it, or run raymorph verify --repair"


def _text(*names: str) -> list[tuple[str, pa.DataType]]:
    return [(name, pa.string()) for name in names]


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
CROPS = pa.schema(  # prepare's work in hand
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
        *((name, pa.bool_()) for name in ("white_box", "selection", "unseen")),
        ("fmr", pa.float64()),
        *_text("medium", "metric"),
        *((name, pa.float64()) for name in ("value", "low", "high")),
        *((name, pa.int64()) for name in ("n", "attempts", "systems")),
        ("deployed", pa.bool_()),
        *_text("attribute", "group", "trained_on", "split"),
        ("recognises", pa.bool_()),
    ]
)
# Columns are only ever added at the end, so an older part of metrics stops early. Format 1 stopped after `n`.
_EARLIER_METRICS = [METRICS.names[:count] for count in range(METRICS.names.index("n") + 1, len(METRICS))]
RECONSTRUCTIONS = pa.schema([*_text("face_id", "run"), _IMAGE])
DETECTOR_SCORES = pa.schema(
    [*_text("key", "detector", "trained_on", "fold", "kind", "method", "id", "probe"), ("score", pa.float64())]
)
TRIALS = pa.schema(
    [
        *_text("trial", "purpose", "status"),
        *((name, pa.int64()) for name in ("seed", "step")),
        *((name, pa.float64()) for name in (*(f"gamma_{name}" for name in SWEPT), "objective", "likeness", "faceness")),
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


def parquet_bytes(schema: pa.Schema, rows: Iterable[Mapping[str, Any]] | pa.Table, record: object = None) -> bytes:
    """A whole file, built in memory. `record` says what made it.

    Its footer holds the SHA-256 of the file as it was with zeros in that place, so both are stored in one write.
    """
    schema = schema.with_metadata({"raymorph": json.dumps(record)})
    table = rows.cast(schema) if isinstance(rows, pa.Table) else pa.Table.from_pylist(list(rows), schema)
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, schema, write_page_checksum=True) as writer:
        # Small row groups let a reader take a few images, or a shard's pairs, without the rest.
        writer.write_table(table, row_group_size=64 if "image" in schema.names else 4096)
        writer.add_key_value_metadata({_CHECKSUM: _BLANK})
    data = sink.getvalue().to_pybytes()
    return hashlib.sha256(data).hexdigest().encode().join(data.rsplit(_BLANK, 1))


@contextmanager
def _opened(path: StoragePath, whole: bool = False, data: bytes | None = None) -> Iterator[pq.ParquetFile]:
    try:
        data = path.read_bytes() if whole else data
        with (
            path.open("rb", _READ_AHEAD) if data is None else pa.BufferReader(data) as source,
            pq.ParquetFile(source, pre_buffer=False, page_checksum_verification=True) as file,
        ):
            yield file
    except PermissionError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise Damaged(f"{path} cannot be read ({first_line(error)}); {_REMEDY}") from None


def read_table(path: StoragePath, columns: Sequence[str] | None = None, whole: bool = False) -> pa.Table:
    """`whole` fetches the file in one request, which is quicker if the columns are most of it."""
    with _opened(path, whole or columns is None) as file:
        return file.read(columns, use_threads=False)


def read_where(path: StoragePath, columns: Sequence[str], key: str, values: Sequence[str]) -> pa.Table:
    """The rows in which the column `key` has one of the values."""
    with _opened(path) as file:
        wanted = pa.array(values, pa.string())
        groups = [
            group
            for group in range(file.num_row_groups)
            if pc.any(pc.is_in(file.read_row_group(group, [key], use_threads=False)[key], wanted)).as_py()
        ]
        table = file.read_row_groups(groups, columns, use_threads=False)
        return table.filter(pc.is_in(table[key], wanted))


def read_range(path: StoragePath, columns: Sequence[str], start: int, stop: int) -> pa.Table:
    with _opened(path) as file:
        edges = np.cumsum([0, *(file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))])
        if stop > edges[-1]:
            raise ValueError("it has too few rows")
        groups = np.flatnonzero((edges[:-1] < stop) & (edges[1:] > start)).tolist()
        return file.read_row_groups(groups, columns, use_threads=False).slice(start - edges[groups[0]], stop - start)


def read_footer(path: StoragePath) -> tuple[int, Any]:
    """The number of rows, and the record."""
    with _opened(path) as file:
        return file.metadata.num_rows, json.loads((file.metadata.metadata or {}).get(b"raymorph", "null"))


def read_checked(path: StoragePath, schema: pa.Schema, needs_checksum: bool) -> pa.Table:
    """The whole table, if every byte is as it was written. Format 1 has checksums for its pages only."""
    data = path.read_bytes()
    with _opened(path, data=data) as file:
        stored = (file.metadata.metadata or {}).get(_CHECKSUM)
        if (stored or needs_checksum) and not (stored and _matches(data, stored)):
            raise ValueError("it does not match its checksum")
        if file.schema_arrow.names not in (schema.names, *(_EARLIER_METRICS if schema is METRICS else [])):
            raise ValueError("it has the columns of another table")
        return file.read(use_threads=False)


def _matches(data: bytes, checksum: bytes) -> bool:
    return hashlib.sha256(_BLANK.join(data.rsplit(checksum, 1))).hexdigest().encode() == checksum


def matrix(column: pa.ChunkedArray) -> np.ndarray:
    """A column of vectors of one length as (rows, length)."""
    return pc.list_flatten(column).to_numpy().reshape(len(column), -1).copy()
