"""The staged faces of a `prepare`, checked against each other and against everything that the workspace holds."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from raymorph.errors import UserError
from raymorph.faces.copies import find_copies, thumbnail
from raymorph.faces.identities import check_subject, distance_to_others, find_aliases
from raymorph.faces.labels import Face
from raymorph.stages.cluster.shards import chunks
from raymorph.stages.progress import note
from raymorph.storage import png
from raymorph.workspace.workspace import Workspace


@dataclass(frozen=True)
class Arrival:
    """A face that is cropped but not stored."""

    face: Face
    """Its split and its part are still empty."""
    embedding: np.ndarray
    thumbnail: bytes
    pixels: int
    """The size of its photo."""


class Checks:
    """Finds the strays, copies and aliases among new faces. Rows run over the settled faces, then the new ones."""

    def __init__(
        self,
        workspace: Workspace,
        stored: Sequence[Face],
        stored_embeddings: Tensor,
        returning: Sequence[Arrival],
        new: Sequence[Arrival],
    ) -> None:
        """The `returning` faces were accepted before and then lost, so they count as settled."""
        largest_first = sorted(new, key=lambda arrival: (-arrival.pixels, arrival.face.source))
        arrivals = [*returning, *largest_first]
        self.workspace = workspace
        self.collection = new[0].face.collection
        self.faces = [*stored, *(arrival.face for arrival in arrivals)]
        self.first_new = len(stored) + len(returning)
        self.embeddings = torch.from_numpy(np.stack([*stored_embeddings.numpy(), *(a.embedding for a in arrivals)]))
        self.thumbnails = {arrival.face.face_id: arrival.thumbnail for arrival in arrivals}
        self.rejects: dict[str, str] = {}
        """The reason why each rejected face is, by its source."""

    def reject_strays(self) -> None:
        """Rejects a photo of somebody else in a subject's folder. Stops if a name plainly covers several people."""
        by_subject = self._rows_by_subject()
        named = {name: rows for name, rows in by_subject.items() if self._is_named(rows)}
        checkable = {name: rows for name, rows in named.items() if len(rows) > 1}
        subjects = {name: rows for name, rows in checkable.items() if rows[-1] >= self.first_new}
        if not subjects:
            return
        means = self._means(named.values())
        verdicts = {}
        for index, (subject, rows) in enumerate(named.items()):
            if subject in subjects:
                stored = sum(row < self.first_new for row in rows)
                to_others = partial(distance_to_others, means, index)
                verdicts[subject] = check_subject(self.embeddings.numpy()[rows], stored, to_others)
        mixed = [subject for subject, verdict in verdicts.items() if verdict.is_mixed]
        undecided = [subject for subject, verdict in verdicts.items() if verdict.is_undecided]
        in_collection = sum(self.faces[rows[-1]].collection == self.collection for rows in checkable.values())
        if mixed or 2 * len(undecided) > in_collection:
            self._refuse_mixed(
                {name: [subjects[name][i] for i in verdicts[name].strays] for name in mixed or undecided}
            )
        reasons = {}
        for subject, verdict in verdicts.items():
            for stray in verdict.strays:
                reasons[subjects[subject][stray]] = f'another person: it does not match the other photos of "{subject}"'
        self._reject(reasons)

    def reject_copies(self) -> None:
        """A copy would be its own probe, or lie in two splits. The stored picture stays, or else the largest."""
        originals = find_copies(self.embeddings, self.first_new, self._thumbnails)
        names = {copy: self._photo_name(original) for copy, original in originals.items()}
        self._reject({copy: f"duplicate: the same picture as {name}" for copy, name in names.items()})

    def refuse_aliases(self, explained: Collection[frozenset[str]]) -> None:
        """Stops if one person plainly has two names, unless the user has explained that pair."""
        rows = self._rows_by_subject()
        subjects = list(rows)
        is_new = torch.tensor([rows[subject][-1] >= self.first_new for subject in subjects])
        is_named = torch.tensor([self._is_named(rows[subject]) for subject in subjects])
        if not (is_new.any() and is_named.any()):
            return
        means = self._means(rows.values())
        counts = torch.tensor([len(rows[subject]) for subject in subjects])
        found = ((subjects[b], subjects[a]) for a, b in find_aliases(means, counts, is_new, is_named))
        aliases = [pair for pair in found if frozenset(pair) not in explained]
        if not aliases:
            return
        first, second = aliases[0]
        _list([f'"{a}" and "{b}" look like one person' for a, b in aliases])
        others = f" (as do {len(aliases) - 1:,} more pairs, named above)" if len(aliases) > 1 else ""
        raise UserError(
            f'the subjects "{first}" and "{second}" look like one person{others}, so no face was added; '
            "remove one, or name the two after --same-person or after --twins"
        )

    def _refuse_mixed(self, strays: dict[str, list[int]]) -> None:
        subjects = sorted(strays)
        example = {subject: min(self.faces[row].source for row in strays[subject]) for subject in subjects}
        _list([f'the photos of "{subject}" show different people; see {example[subject]}' for subject in subjects])
        others = f" (and of {len(subjects) - 1:,} more, named above)" if len(subjects) > 1 else ""
        raise UserError(
            f'the photos of the subject "{subjects[0]}"{others} show different people, so no face was added; name the '
            f"right layout with --layout, --pattern or --subjects, or move the strays, such as {example[subjects[0]]}"
        )

    def _rows_by_subject(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, face in enumerate(self.faces):
            rows[face.subject].append(row)
        return rows

    def _means(self, subjects: Iterable[list[int]]) -> Tensor:
        """The mean embedding of each subject's rows."""
        embeddings = self.embeddings.numpy()
        return torch.from_numpy(np.stack([embeddings[rows].mean(0) for rows in subjects]))

    def _is_named(self, rows: Iterable[int]) -> bool:
        return any(self.faces[row].is_named for row in rows)

    def _photo_name(self, row: int) -> str:
        return f"{self.faces[row].collection}/{self.faces[row].source}"

    def _thumbnails(self, rows: Sequence[int]) -> list[bytes]:
        faces = [self.faces[row] for row in rows]
        stored = sorted((face for face in faces if face.face_id not in self.thumbnails), key=lambda face: face.part)
        for batch in chunks(stored, 256):
            for face, image in zip(batch, self.workspace.images(batch), strict=True):
                self.thumbnails[face.face_id] = thumbnail(png.open_png(image))
        return [self.thumbnails[face.face_id] for face in faces]

    def _reject(self, reasons: dict[int, str]) -> None:
        self.rejects |= {self.faces[row].source: reason for row, reason in reasons.items()}
        kept = [row for row in range(len(self.faces)) if row not in reasons]
        self.faces = [self.faces[row] for row in kept]
        self.embeddings = self.embeddings[kept]


def _list(lines: Sequence[str]) -> None:
    """Shows all that a refusal is about, if that is more than its one line can name."""
    if len(lines) > 1:
        for line in lines:
            note(line)
