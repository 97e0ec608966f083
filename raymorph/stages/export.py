"""export: morphs and bona fide images as the files that detector code reads."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from raymorph import png
from raymorph.errors import UserError
from raymorph.faces.labels import SPLITS, Face
from raymorph.hashing import digest
from raymorph.mad.data_card import data_card, terms
from raymorph.mad.exported import (
    ATTACK,
    BONA_FIDE,
    LIVE,
    MANIFEST_SOURCES,
    Entry,
    encoded,
    file_name,
    shard_bytes,
    write_lists,
)
from raymorph.mad.framing import Framing
from raymorph.mad.selection import Selection, select
from raymorph.media import titled
from raymorph.presets import PRESETS
from raymorph.settings import Export
from raymorph.stages.attempts import Attempt
from raymorph.stages.progress import Outcome, counted, note
from raymorph.stages.shards import chunks, run_shards
from raymorph.storage import files
from raymorph.storage.places import Location, Place, fetched, is_empty, names, place
from raymorph.validation import checked
from raymorph.views import MASTER, View
from raymorph.workspace.tables import read_table
from raymorph.workspace.workspace import Workspace

RECORD, PROGRESS = "export.json", ".progress"
MOST_FACES = 1024  # in a lot
PHOTO_NOTICE = "Bona fide photograph, cropped by raymorph."


@dataclass
class _Lot:
    """What one worker writes at a time: a shard's morphs, and a share of the photos."""

    number: int
    shard: str | None = None
    morphs: int = 0
    faces: list[tuple[Face, str]] = field(default_factory=list)
    """Each with its label."""

    def __len__(self) -> int:
        return self.morphs + len(self.faces)


class Exporter:
    def __init__(self, workspace: Workspace, out: Place, framing: Framing, made: dict, settings: Export) -> None:
        """`made` says how each run was."""
        self.workspace, self.out, self.framing, self.made, self.settings = workspace, out, framing, made, settings
        if not (out / RECORD).is_file():
            raise UserError(f"a node of the cluster cannot see {out}; export to S3 or a shared disk")

    def __call__(self, lot: _Lot, _: Attempt) -> None:
        samples, outputs = sorted(self._samples(lot), key=lambda sample: sample[0]["id"]), {}  # Ids mix the labels.
        if self.settings.format == "webdataset":
            for split in {entry["split"] for entry, _ in samples}:
                path = f"{split}/{split}-{lot.number:06d}.tar"
                own = [(entry, image) for entry, image in samples if entry["split"] == split]
                outputs[path] = shard_bytes(own, self.settings)
                for entry, _image in own:
                    entry["path"] = path
        else:
            for entry, image in samples:
                entry["path"] = f"{entry['split']}/{file_name(entry, self.settings)}"
                outputs[entry["path"]] = image
        self._write(outputs)
        files.replace(self.out / PROGRESS / f"{lot.number}.json", json.dumps([entry for entry, _ in samples]).encode())

    def _write(self, outputs: dict[str, bytes]) -> None:
        """No list names a file before its lot is whole, so on a disk it need not be flushed on its own."""
        if isinstance(out := self.out, Path):
            for folder in {name.rpartition("/")[0] for name in outputs}:
                (out / folder).mkdir(parents=True, exist_ok=True)
            for name, data in outputs.items():
                (out / name).write_bytes(data)
        else:
            list(fetched(lambda name: files.replace(out / name, outputs[name]), outputs))

    def _samples(self, lot: _Lot) -> Iterator[tuple[Entry, bytes]]:
        medium = {"medium": titled(self.framing.medium)}
        for row in read_table(self.workspace.part("morphs", lot.shard)).to_pylist() if lot.shard else ():
            entry = {"id": row["morph_id"], "label": ATTACK}
            entry |= {name: row[name] for name in ("split", "method", "run", "pair_set", "blend", *MANIFEST_SOURCES)}
            facts = {name: row[name] for name in ("morph_id", "method", "run", "face_a", "face_b", "blend")}
            facts |= medium | {"settings": self.made[row["run"]]}
            image = self.framing(row["image"], View(*row["view"]), row["morph_id"])
            yield entry, encoded(image, self.settings, png.MORPH_NOTICE, facts)
        for (face, label), master in zip(lot.faces, self.workspace.images([f for f, _ in lot.faces]), strict=True):
            entry = {"id": face.face_id, "label": label, "split": face.split}
            image = self.framing.live(master) if label == LIVE else self.framing(master, MASTER, face.face_id)
            facts = {"face_id": face.face_id} | ({} if label == LIVE else medium)
            sources = {"face_a": face.face_id, "subject_a": face.subject}
            yield entry | sources, encoded(image, self.settings, PHOTO_NOTICE, facts)


def export(location: Location, target: Location, settings: Export | None = None) -> Outcome:
    """Into a new folder. Run again, it writes what that lacks."""
    workspace, out = Workspace.open(location), place(target)
    settings = checked(settings or PRESETS[workspace.preset].export)
    selection = select(workspace, settings)
    involved, probe_of = terms(selection, settings.terms), selection.probe_of() if settings.format == "revelio" else {}
    lots, splits = _lots(
        selection, list(dict.fromkeys(probe_of[f.face_id] for f in selection.bona_fide if f.face_id in probe_of))
    )
    content = digest([(lot.shard, lot.morphs, [face.face_id for face, _ in lot.faces]) for lot in lots])
    record = json.loads(json.dumps({"settings": settings.recorded("terms"), "content": content}))

    with workspace.exclusive(f"exporting to {out}"):
        if not (out / RECORD).is_file() and not is_empty(out):
            raise UserError(f"{target} is in use and is no export; name a new or empty folder")
        files.put_once(out / RECORD, files.json_bytes(record))
        if files.read_json(out / RECORD) != record:
            raise UserError(f"{target} holds an export of other morphs or settings; name a new folder")
        done, made = set(names(out / PROGRESS)), {name: run.described() for name, run in selection.runs.items()}
        todo = [lot for lot in lots if f"{lot.number}.json" not in done]
        worker = partial(Exporter, workspace, out, selection.framing, made, settings)
        before = sum(map(len, lots)) - sum(map(len, todo))
        run_shards(workspace, worker, todo, replace(settings, gpus_per_worker=0), "Exporting", "image", before)

        counts = Counter[tuple[str, str, str]]()

        def entries() -> Iterator[Entry]:
            for data in fetched(lambda lot: (out / PROGRESS / f"{lot.number}.json").read_bytes(), lots):
                for entry in json.loads(data):
                    counts[entry["split"], entry["label"], entry.get("run", "")] += 1
                    yield entry

        write_lists(out, entries(), {key: face.face_id for key, face in probe_of.items()}, settings)
        files.replace(out / "README.md", data_card(selection, settings, counts, involved).encode())
    for line in selection.left_out:
        note(line)
    if lacking := [split for split in SPLITS if split not in splits]:
        note(f"No morphs of the {' or '.join(lacking)} split: for some, run raymorph pairs --split, then generate.")
    morphs, photos = (sum(n for key, n in counts.items() if key[1] == label) for label in (ATTACK, BONA_FIDE))
    return Outcome(
        f"Wrote {counted(morphs, 'morph')} and {counted(photos, 'bona fide image')} to {target}, cut to "
        f"{selection.framing.size} px, {titled(settings.medium)}.",
        f"read {target}/README.md",
    )


def _lots(selection: Selection, live: Sequence[Face]) -> tuple[list[_Lot], set[str]]:
    """Also the splits that have morphs. Their photos are spread over their shards."""
    lots, by_split = list[_Lot](), defaultdict(list)
    for _, shard, table in selection.morphs("split"):
        lots.append(_Lot(len(lots), shard.name, len(table)))
        for split in table["split"].unique().to_pylist():
            by_split[split].append(lots[-1])
    labelled = [*((face, BONA_FIDE) for face in selection.bona_fide), *((face, LIVE) for face in live)]
    for split, own in by_split.items():
        faces = sorted((one for one in labelled if one[0].split == split), key=lambda one: one[0].part)
        for number, some in enumerate(chunks(faces, min(MOST_FACES, len(faces) // len(own) + 1))):
            if number >= len(own):
                lots.append(_Lot(len(lots)))
            (own[number] if number < len(own) else lots[-1]).faces += some
    return [lot for lot in lots if len(lot)], set(by_split)
