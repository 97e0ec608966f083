"""Pairs held on the local disk while they are compared, as there may be too many for memory."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

PairRow = tuple[str, str, str | None]
"""The ids of the two faces, and the user's name for the morph. It is a plain tuple, as there can be many millions."""

_SET_UP = """
    PRAGMA journal_mode = OFF;
    PRAGMA cache_size = -32000;  -- A negative size is in KiB.
    CREATE TABLE pairs (face_a, face_b, name, UNIQUE (face_a, face_b));
"""


class PairSpool:
    """A list of pairs that keeps each pair of faces once, in the order of first appearance."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        database.executescript(_SET_UP)

    def __len__(self) -> int:
        (count,) = self.database.execute("SELECT count(*) FROM pairs").fetchone()
        return count

    def add(self, rows: Iterable[PairRow]) -> int:
        """Adds the pairs, and returns how many of them were new."""
        return self.database.executemany("INSERT OR IGNORE INTO pairs VALUES (?, ?, ?)", rows).rowcount

    def contains_all(self, rows: Iterable[PairRow]) -> bool:
        """Whether it has each of these pairs, under the same name."""
        query = "SELECT 1 FROM pairs WHERE face_a = ? AND face_b = ? AND name IS ?"
        return all(self.database.execute(query, row).fetchone() for row in rows)

    def remove(self, rows: Iterable[PairRow]) -> None:
        """Removes these pairs, whatever their names."""
        face_ids = ((face_a, face_b) for face_a, face_b, _ in rows)
        self.database.executemany("DELETE FROM pairs WHERE face_a = ? AND face_b = ?", face_ids)

    def batches(self, size: int) -> Iterator[list[PairRow]]:
        """Its pairs in order, in lists of up to `size`."""
        cursor = self.database.execute("SELECT face_a, face_b, name FROM pairs ORDER BY rowid")
        while batch := cursor.fetchmany(size):
            yield batch


@contextmanager
def pair_spool() -> Iterator[PairSpool]:
    """An empty spool, in a temporary file that is gone when the block or the process ends."""
    with closing(sqlite3.connect("")) as database:  # SQLite's name for such a file is the empty one.
        yield PairSpool(database)
