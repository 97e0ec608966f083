"""An export's lists of its images: the manifest, the labels, and Revelio's indexes."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple, TextIO

from raymorph.mad.exported import ATTACK, BONA_FIDE, IMAGE_COLUMNS, LIVE, SOURCE_COLUMNS, ImageRecord, file_name
from raymorph.metrics.tables import escape_formula
from raymorph.settings import Export
from raymorph.storage import files
from raymorph.storage.paths import StoragePath

MANIFEST_COLUMNS = ("path", *IMAGE_COLUMNS, "blend", *SOURCE_COLUMNS)
LABELS_COLUMNS = ("image_path", "label")


class _Line(NamedTuple):
    """A line of one of the lists."""

    list_path: str
    """The path of its list within the export."""
    cells: Sequence[object]
    header: Sequence[str] = ()
    """The names of its list's columns, if the list begins with them."""
    separator: str = ","


def write_lists(
    folder: StoragePath, records: Iterable[ImageRecord], probe_ids: Mapping[str, str], settings: Export
) -> None:
    """Writes the manifest and the format's own lists, all in one pass over the records.

    `probe_ids` has the id of each photo's live photo, by the photo's id.
    """
    with ExitStack() as stack:
        open_lists: dict[str, TextIO] = {}
        for record in records:
            for line in _lines_of(record, folder, probe_ids, settings):
                is_first = line.list_path not in open_lists
                if is_first:
                    open_lists[line.list_path] = stack.enter_context(files.writing(folder / line.list_path))
                writer = csv.writer(open_lists[line.list_path], delimiter=line.separator, lineterminator="\n")
                if is_first and line.header:
                    writer.writerow(line.header)
                writer.writerow(line.cells)


def _lines_of(
    record: ImageRecord, folder: StoragePath, probe_ids: Mapping[str, str], settings: Export
) -> Iterator[_Line]:
    """An image's line in each list that has it."""
    values = [getattr(record, column) for column in MANIFEST_COLUMNS]
    cells = ["" if value is None else escape_formula(str(value)) for value in values]
    yield _Line("manifest.csv", cells, MANIFEST_COLUMNS)
    if settings.format != "webdataset" and record.label != LIVE:
        for list_path in ("labels.csv", f"{record.split}/labels.csv"):
            yield _Line(list_path, [folder / record.path, record.label], LABELS_COLUMNS)
    if settings.format == "revelio":
        yield from _revelio_lines(record, probe_ids, settings)


def _revelio_lines(record: ImageRecord, probe_ids: Mapping[str, str], settings: Export) -> Iterator[_Line]:
    """The lines that set a suspect image beside the live photo of each of its subjects."""
    if record.label == BONA_FIDE:
        source_by_index = {"BonafideAttemptIndex.txt": record.face_a}
    elif record.label == ATTACK:
        source_by_index = {
            "Criminal_MorphAttemptIndex.txt": record.face_a,
            "Accomplice_MorphAttemptIndex.txt": record.face_b,
        }
    else:
        return
    suspect = file_name(record.id, record.label, record.method, settings)
    for index_name, face_id in source_by_index.items():
        if face_id in probe_ids:
            live_photo = file_name(probe_ids[face_id], LIVE, "", settings)
            yield _Line(f"{record.split}/{index_name}", [suspect, live_photo], separator=" ")
