"""The bookkeeping of prepare: every photo of a folder ends in `faces/` or `rejects/`, exactly once."""

import itertools
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from raymorph.errors import UserError
from raymorph.faces.labels import Face, Label, Labels
from raymorph.faces.names import normal_name
from raymorph.faces.splits import assign_splits
from raymorph.faces.subjects import NamePair, full_names, merged, people, spelt_as_stored
from raymorph.recognition.catalog import find_system
from raymorph.settings import Prepare
from raymorph.stages.embeddings import face_embeddings
from raymorph.stages.embeddings.reading import EmbeddingSpec
from raymorph.stages.prepare.arrivals import Arrival, Checks
from raymorph.stages.prepare.crops import CROPPING, UNEXPECTED
from raymorph.storage import files, png
from raymorph.storage.hashing import digest
from raymorph.storage.paths import StoragePath
from raymorph.validation import first_difference
from raymorph.workspace import inventory
from raymorph.workspace.roster import Roster, read_rosters
from raymorph.workspace.tables import EMBEDDINGS, FACES, REJECTS, parquet_bytes, read_footer, read_table
from raymorph.workspace.upgrade import splits_of_format_2
from raymorph.workspace.workspace import MARKER, Workspace

FIXED_SETTINGS = ("master_size", "layout", "detector", "training_only", "split", "seed")


class Intake:
    """A folder's photos against what the workspace holds. No face is stored before `publish`."""

    def __init__(self, workspace: Workspace, settings: Prepare, labels: Labels, ids: Mapping[str, str]) -> None:
        """`settings` has its collection and split filled in, and `ids` has each readable photo's face id."""
        inventory.require(workspace, "splits/", "collections/")
        self.workspace = workspace
        self.settings = settings
        self.collection = str(settings.collection)
        self.ids = ids
        self.stored = workspace.stored_faces()
        self.kept = {face.source: face for face in self.stored if face.collection == self.collection}
        """The collection's stored faces, by source."""
        self.rosters = read_rosters(workspace)
        self.roster = self.rosters.get(self.collection, Roster(self.collection))
        for face in self.kept.values():  # Faces that were given up may have been restored from a copy.
            self.roster.add(face.face_id, face.subject, face.split)
        self.splits = {name: split for roster in self.rosters.values() for name, split in roster.splits.items()}
        """The split of every subject in the workspace."""
        self.records = {
            name: workspace.collection(name)
            for name in {*self.rosters, self.collection}
            if workspace.collection_file(name).is_file()
        }
        self.labels = spelt_as_stored(labels, self.roster.splits)
        self.twins = self._declared("twins", settings.twins)
        self.same_person = self._declared("same_person", settings.same_person)
        named = {face.subject for face in self.stored if face.is_named}
        self.labels = merged(self.labels, people(self.same_person), self.splits, named)
        self.new: dict[str, Label] = {}
        """The photos that are to become faces, by source."""
        self.rejects, self.failed = self._earlier_rejects()

    def _declared(self, setting: str, given: Sequence[NamePair]) -> list[NamePair]:
        """The pairs of subjects that the user has named in a setting, now or when preparing this collection before."""
        earlier = [(first, second) for first, second in self.records.get(self.collection, {}).get(setting, ())]
        known = {*self.splits, *(label.subject for label in self.labels.values() if isinstance(label, Label))}
        known.update(itertools.chain.from_iterable(earlier))
        now = full_names(given, f"--{setting.replace('_', '-')}", self.collection, known) if given else []
        return list(dict.fromkeys([*earlier, *now]))

    def _earlier_rejects(self) -> tuple[dict[str, dict[str, str | None]], dict[str, str]]:
        """The rejects of photos that are not in this folder, and the reason for each file that gave no crop."""
        part = self.workspace.part("rejects", digest(self.collection))
        if not part.is_file():
            return {}, {}
        rows = read_table(part).to_pylist()
        elsewhere = {row["source"]: row for row in rows if row["source"] not in self.labels}
        # A file is looked at again if the collection's detector is not settled, or cropping has changed since.
        if not self.kept or read_footer(part)[1] != CROPPING:
            return {source: row | {"file_id": None} for source, row in elsewhere.items()}, {}
        return elsewhere, {row["file_id"]: row["reason"] for row in rows if row["file_id"]}

    def check_is_the_same_collection(self) -> None:
        """Two folders of one name must not merge their subjects unasked."""
        if self.roster.subjects and self.roster.subjects.keys().isdisjoint(self.ids.values()):
            raise UserError(
                f'the collection "{self.collection}" holds other photos; pass --collection with that name to add '
                "these to it, subjects of the same name being the same people, or with a new name"
            )

    def check_settings(self) -> None:
        for name in sorted(self.rosters.keys() & self.records.keys()):
            fixed = FIXED_SETTINGS if name == self.collection else ("master_size",)
            wanted = {key: getattr(self.settings, key) for key in fixed}
            if difference := first_difference(self.records[name], wanted):
                raise UserError(f'"{name}" was prepared with {difference}; use the same settings or a new workspace')
        for image in self.workspace.images(self.stored[:1]):  # Its collection's record may be lost.
            if (size := png.open_png(image).width) != self.settings.master_size:
                raise UserError(f"the stored crops have {size} px; pass --master-size {size} or use a new workspace")

    def check_photos_unchanged(self) -> None:
        for source, face in self.kept.items():
            if self.ids.get(source, face.face_id) != face.face_id:
                raise UserError(f"{source} changed after it was prepared; rename it, or use a new workspace")
            if isinstance(label := self.labels.get(source), Label):
                wanted = label._asdict() | {"split": label.split or face.split}
                if difference := first_difference(_normal(face._asdict()), _normal(wanted)):
                    raise UserError(f"{source} was prepared with {difference}; use the same layout or a new workspace")

    def reject_without_a_look(self) -> None:
        """Leaves the photos that need cropping in `new`."""
        holders = {face.face_id: f"{face.collection}/{face.source}" for face in self.stored}
        for source, label in self.labels.items():
            if source in self.kept:
                continue
            name = f"{self.collection}/{source}"
            file_id = self.ids.get(source)
            if isinstance(label, str):
                self._reject(source, label)
            elif file_id is None:
                self._reject(source, "the file cannot be opened")
            elif file_id in self.failed:
                self._reject(source, self.failed[file_id], file_id)
            elif file_id in holders:  # A copy would be its own probe, or sit in two splits.
                self._reject(source, f"duplicate: the same file as {holders[file_id]}")
            elif recorded_as := self._recorded_otherwise(file_id, label):
                self._reject(source, f'duplicate: the same file as a lost photo of "{recorded_as}"')
            elif self.settings.training_only and self.splits.get(label.subject, "train") != "train":
                self._reject(source, f'not for training: "{label.subject}" is in {self.splits[label.subject]}')
            else:
                holders[file_id] = name
                self.new[source] = label

    def _recorded_otherwise(self, file_id: str, label: Label) -> str | None:
        """The subject that a lost face was stored under, unless that is where this photo would put it."""
        for roster in self.rosters.values():
            subject = roster.subjects.get(file_id)
            if subject and (roster.collection, subject) != (self.collection, label.subject):
                return subject
        return None

    def inspect(self, staged: Sequence[StoragePath]) -> None:
        """Rejects the photos that gave no crop, the strays and the copies. Stops if it is unclear who is who."""
        arrivals = self._arrivals(staged)
        returning = [arrival for arrival in arrivals if arrival.face.face_id in self.roster.subjects]
        new = [arrival for arrival in arrivals if arrival.face.face_id not in self.roster.subjects]
        if not new:
            return
        self._check_nobody_is_lost({arrival.face.face_id for arrival in returning})
        checks = Checks(self.workspace, self.stored, self._stored_embeddings(), returning, new)
        if self.settings.check_identities:
            checks.reject_strays()
        checks.reject_copies()
        if self.settings.check_identities:
            checks.refuse_aliases(self._explained())
        for source, reason in checks.rejects.items():
            self._reject(source, reason)

    def _check_nobody_is_lost(self, returning: set[str]) -> None:
        """New photos cannot be checked against lost faces, and those are not checked when they come back."""
        present = returning | {face.face_id for face in self.stored}
        for roster in self.rosters.values():
            if not present.issuperset(roster.subjects):
                raise UserError(
                    f'faces of "{roster.collection}" are missing, and new photos must be checked against them; prepare '
                    f"their photos first, or give them up with: raymorph verify {self.workspace.root} --accept-losses"
                )

    def _arrivals(self, staged: Sequence[StoragePath]) -> list[Arrival]:
        sources = {self.ids[source]: source for source in self.new}
        arrivals = []
        for part in staged:
            table = read_table(part, ["face_id", "reason", "thumbnail", "pixels", "embedding"])
            rows = table.drop_columns("embedding").to_pylist()
            for row, embedding in zip(rows, table["embedding"].to_numpy(), strict=True):
                source = sources.pop(row["face_id"], None)
                if source and row["reason"]:
                    is_lasting = not row["reason"].startswith(UNEXPECTED)
                    self._reject(source, row["reason"], row["face_id"] if is_lasting else None)
                    self.roster.subjects.pop(row["face_id"], None)
                elif source:
                    arrivals.append(Arrival(self._face(source), embedding, row["thumbnail"], row["pixels"]))
        if sources:
            raise UserError(f"files vanished from {self.workspace.root / 'staging'}; run the command again")
        return arrivals

    def _stored_embeddings(self) -> Tensor:
        if not self.stored:
            return torch.empty(0)
        return face_embeddings(self.workspace, self.stored, [EmbeddingSpec(find_system("dlib"))], self.settings)[0]

    def _explained(self) -> set[frozenset[str]]:
        """The pairs of subjects that may look like one person."""
        pairs = [*self.twins, *(pair for record in self.records.values() for pair in record.get("twins", ()))]
        same_person = [*self.same_person, *(p for r in self.records.values() for p in r.get("same_person", ()))]
        for names in people(same_person):
            pairs += itertools.combinations(names, 2)
        return set(map(frozenset, pairs))

    def split_subjects(self, shares: tuple[float, ...]) -> None:
        """Enters the new faces in the collection's roster, and gives each new subject its split."""
        subjects = {label.subject for label in self.new.values()}
        settled = self.roster.splits | {subject: self.splits[subject] for subject in subjects & self.splits.keys()}
        is_free = not any(label.split or label.role == "train" for label in self.new.values())
        if self.workspace.first_format < 3 and self.collection in self.records and is_free:
            settled |= splits_of_format_2({*settled, *subjects}, settled, shares, self.settings.seed)
        splits = assign_splits(self.new.values(), settled, shares, self.settings.seed)
        for source, label in self.new.items():
            self.roster.add(self.ids[source], label.subject, splits[label.subject])

    def publish(self, staged: Sequence[StoragePath]) -> None:
        """Stores the outcome. The roster goes before the faces, so that a kill in between cannot move a subject."""
        workspace = self.workspace
        record_file = workspace.collection_file(self.collection)
        record = self.settings.recorded("check_identities") | {"twins": self.twins, "same_person": self.same_person}
        with inventory.changing(workspace, f"collections/{record_file.name}", "faces/"):
            files.replace(record_file, files.json_bytes(record))
            if self.roster.splits:
                self.roster.store(workspace)
            rejects = [row for _, row in sorted(self.rejects.items())]
            files.replace(workspace.part("rejects", digest(self.collection)), parquet_bytes(REJECTS, rejects, CROPPING))
            self._store_faces(staged)
        if self.roster.splits:  # Until then, another preset can still be chosen.
            inventory.add_new_files(workspace, (MARKER,))
        for part in workspace.parts("staging") if staged else ():
            part.unlink()

    def _store_faces(self, staged: Sequence[StoragePath]) -> None:
        """Also stores their embeddings, which the next `prepare` checks its photos against."""
        if not self.new:
            return
        workspace = self.workspace
        faces = {self.ids[source]: self._face(source) for source in self.new}
        reading = EmbeddingSpec(find_system("dlib"))
        unembedded = {face.face_id for face in workspace.lacking("embeddings", reading.key, list(faces.values()))}
        for part in staged:
            rows = []
            for crop in read_table(part).to_pylist():
                # A face may be staged twice, by a worker that outlived its driver.
                if face := faces.pop(crop["face_id"], None):
                    rows.append(crop | face._replace(split=self.roster.splits[face.subject])._asdict())
            if rows:
                name = digest([row["face_id"] for row in rows])
                files.put_once(workspace.part("faces", name), parquet_bytes(FACES, rows))
            if rows := [row for row in rows if row["face_id"] in unembedded]:
                name = f"{reading.key}-{digest([row['face_id'] for row in rows])}"
                labelled = (row | {"key": reading.key, "system": reading.label} for row in rows)
                files.put_once(workspace.part("embeddings", name), parquet_bytes(EMBEDDINGS, labelled))

    def _face(self, source: str) -> Face:
        label = self.new[source]
        return Face(
            self.ids[source],
            self.collection,
            source,
            label.subject,
            "",
            label.role,
            label.sitting,
            label.identified,
            "",
        )

    def _reject(self, source: str, reason: str, file_id: str | None = None) -> None:
        """With its `file_id`, the file is not looked at again."""
        self.new.pop(source, None)
        self.rejects[source] = {"collection": self.collection, "source": source, "reason": reason, "file_id": file_id}


def _normal(fields: Mapping[str, object]) -> dict[str, object]:
    return {name: normal_name(value) if isinstance(value, str) else value for name, value in fields.items()}
