"""The tables' columns, and their Parquet files. docs/workspace.md says what each column means."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from raymorph.errors import UserError, first_line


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
REJECTS = pa.schema(_text("collection", "source", "reason", "file_id"))
CROPS = pa.schema([*_text("face_id", "reason"), _IMAGE, _LANDMARKS, ("embedding", _VECTOR)])  # prepare's work in hand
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
        ("n", pa.int64()),
    ]
)


def parquet_bytes(schema: pa.Schema, rows: Iterable[Mapping[str, Any]], record: object = None) -> bytes:
    """A whole file, built in memory. `record` says what made it."""
    table = pa.Table.from_pylist(list(rows), schema.with_metadata({"raymorph": json.dumps(record)}))
    sink = pa.BufferOutputStream()
    # Small row groups let a reader take a few images without the rest.
    pq.write_table(table, sink, row_group_size=64 if "image" in schema.names else None, write_page_checksum=True)
    return sink.getvalue().to_pybytes()


def read_table(path: Path, columns: Sequence[str] | None = None, only: tuple[str, list[str]] | None = None) -> pa.Table:
    """With `only`, just the rows in which a column has one of some values."""
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            if only is None:
                return file.read(columns)
            column, values = only[0], pa.array(only[1], pa.string())
            groups = [
                group
                for group in range(file.num_row_groups)
                if pc.any(pc.is_in(file.read_row_group(group, [column])[column], values)).as_py()
            ]
            table = file.read_row_groups(groups, columns)
            return table.filter(pc.is_in(table[column], values))
    except (pa.ArrowInvalid, OSError) as error:
        raise UserError(
            f"{path} cannot be read ({first_line(error)}); restore it, or delete it and run its stage again"
        ) from None


def record_of(table: pa.Table) -> Any:
    return json.loads(table.schema.metadata[b"raymorph"])


def matrix(column: pa.ChunkedArray) -> np.ndarray:
    """A column of vectors of one length as (rows, length)."""
    return pc.list_flatten(column).to_numpy().reshape(len(column), -1).copy()
