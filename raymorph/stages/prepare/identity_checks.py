"""Checks of who is who, of new faces against each other and against every face that the workspace holds.

A stray is a photo of somebody else among a subject's photos. A copy is a picture that is there twice, perhaps resized
or in another format. An alias is a second name of one person.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from raymorph.errors import UserError
from raymorph.faces.copies import find_copies, thumbnail
from raymorph.faces.identities import check_subject, distance_to_others, find_aliases
from raymorph.recognition.installed import InstalledSystem
from raymorph.settings import Prepare
from raymorph.stages.cluster.shards import chunks
from raymorph.stages.embeddings import face_embeddings
from raymorph.stages.embeddings.reading import EmbeddingSpec
from raymorph.stages.prepare.arrivals import Arrival
from raymorph.stages.prepare.declarations import Declarations, explained_pairs
from raymorph.stages.prepare.holdings import Holdings
from raymorph.stages.progress import note
from raymorph.storage import png

_IMAGES_PER_READ = 256


def check_arrivals(
    arrivals: Sequence[Arrival],
    holdings: Holdings,
    declarations: Declarations,
    settings: Prepare,
    dlib: InstalledSystem,
) -> dict[str, str]:
    """The reason to reject each stray and each copy, by source. It is an error if it is unclear who is who."""
    returning = [arrival for arrival in arrivals if arrival.face.face_id in holdings.roster.subjects]
    new = [arrival for arrival in arrivals if arrival.face.face_id not in holdings.roster.subjects]
    if not new:
        return {}
    _check_no_face_is_lost(holdings, returning)

    stored_embeddings = torch.empty(0)
    if holdings.faces:
        (stored_embeddings,) = face_embeddings(holdings.workspace, holdings.faces, [EmbeddingSpec(dlib)], settings)
    checks = IdentityChecks(holdings, stored_embeddings, returning, new)
    del stored_embeddings  # The checks have a copy, and a large workspace should not be in memory twice.

    if settings.check_identities:
        checks.reject_strays()
    checks.reject_copies()
    if settings.check_identities:
        checks.refuse_aliases(explained_pairs(declarations, holdings))
    return checks.reasons


def _check_no_face_is_lost(holdings: Holdings, returning: Sequence[Arrival]) -> None:
    """Refuses new photos while a face is lost. They cannot be checked against it, nor is it checked on its return."""
    present_ids = {face.face_id for face in holdings.faces}
    present_ids.update(arrival.face.face_id for arrival in returning)
    for roster in holdings.rosters.values():
        if not present_ids.issuperset(roster.subjects):
            raise UserError(
                f'faces of "{roster.collection}" are missing, and new photos must be checked against them; prepare '
                f"their photos first, or give them up with: raymorph verify {holdings.workspace.root} --accept-losses"
            )


class IdentityChecks:
    """Finds the strays, copies and aliases among new faces.

    A row is an index into `faces` and `embeddings`. The settled faces come first, and the new ones from `first_new`
    on. The settled ones are those that are stored, and the `returning` ones, which were accepted before and then lost.
    """

    def __init__(
        self, holdings: Holdings, stored_embeddings: Tensor, returning: Sequence[Arrival], new: Sequence[Arrival]
    ) -> None:
        largest_first = sorted(new, key=lambda arrival: (-arrival.pixels, arrival.face.source))
        arrivals = [*returning, *largest_first]
        arrival_embeddings = [arrival.embedding for arrival in arrivals]
        self.workspace = holdings.workspace
        self.collection = holdings.collection
        self.faces = holdings.faces + [arrival.face for arrival in arrivals]
        self.embeddings = torch.from_numpy(np.stack([*stored_embeddings.numpy(), *arrival_embeddings]))
        self.first_new = len(holdings.faces) + len(returning)
        self.thumbnails = {arrival.face.face_id: arrival.thumbnail for arrival in arrivals}
        self.reasons: dict[str, str] = {}
        """The reason for rejecting each face that has been rejected so far, by source."""

    def reject_strays(self) -> None:
        """Rejects each new photo that is not of its subject. It is an error if a name plainly covers several people."""
        named_subjects = {subject: rows for subject, rows in self._rows_by_subject().items() if self._is_named(rows)}
        checkable = {subject: rows for subject, rows in named_subjects.items() if len(rows) > 1}
        if not any(self._has_new_face(rows) for rows in checkable.values()):
            return

        means = self._mean_embeddings(named_subjects.values())
        stray_rows = {}
        mixed_subjects = []
        undecided_subjects = []
        for subject_index, (subject, rows) in enumerate(named_subjects.items()):
            if subject not in checkable or not self._has_new_face(rows):
                continue
            settled_count = sum(row < self.first_new for row in rows)
            distance = partial(distance_to_others, means, subject_index)
            verdict = check_subject(self.embeddings.numpy()[rows], settled_count, distance)
            stray_rows[subject] = [rows[stray] for stray in verdict.strays]
            if verdict.is_mixed:
                mixed_subjects.append(subject)
            if verdict.is_undecided:
                undecided_subjects.append(subject)

        if mixed_subjects:
            raise self._mixed_subjects_error(mixed_subjects, stray_rows)
        # If the photos of most of the collection's subjects disagree, the layout is wrong rather than the photos.
        in_collection = [rows for rows in checkable.values() if self.faces[rows[-1]].collection == self.collection]
        if len(undecided_subjects) > len(in_collection) / 2:
            raise self._mixed_subjects_error(undecided_subjects, stray_rows)

        reasons = {}
        for subject, rows in stray_rows.items():
            for row in rows:
                reasons[row] = f'another person: it does not match the other photos of "{subject}"'
        self._reject(reasons)

    def reject_copies(self) -> None:
        """Rejects each copy, which would be its own probe or lie in two splits.

        The picture that stays is the settled one, or else the largest.
        """
        reasons = {}
        for copy_row, original_row in find_copies(self.embeddings, self.first_new, self._read_thumbnails).items():
            original = self.faces[original_row]
            reasons[copy_row] = f"duplicate: the same picture as {original.collection}/{original.source}"
        self._reject(reasons)

    def refuse_aliases(self, explained: Collection[frozenset[str]]) -> None:
        """Raises an error if one person plainly has two names, unless the user has explained that pair."""
        rows_by_subject = self._rows_by_subject()
        is_new = torch.tensor([self._has_new_face(rows) for rows in rows_by_subject.values()])
        is_named = torch.tensor([self._is_named(rows) for rows in rows_by_subject.values()])
        if not (is_new.any() and is_named.any()):
            return
        means = self._mean_embeddings(rows_by_subject.values())
        photo_counts = torch.tensor([len(rows) for rows in rows_by_subject.values()])

        subjects = list(rows_by_subject)
        aliases = []
        for first_index, second_index in find_aliases(means, photo_counts, is_new, is_named):
            pair = (subjects[second_index], subjects[first_index])
            if frozenset(pair) not in explained:
                aliases.append(pair)
        if aliases:
            raise _aliases_error(aliases)

    def _mixed_subjects_error(self, subjects: Iterable[str], stray_rows: Mapping[str, list[int]]) -> UserError:
        """The error for subjects whose photos show several people. If there are more than one, it prints them all."""
        examples = {}
        for subject in sorted(subjects):
            examples[subject] = min(self.faces[row].source for row in stray_rows[subject])
        others = ""
        if len(examples) > 1:
            for subject, example in examples.items():
                note(f'the photos of "{subject}" show different people; see {example}')
            others = f" (and of {len(examples) - 1:,} more, named above)"
        subject = min(examples)
        return UserError(
            f'the photos of the subject "{subject}"{others} show different people, so no face was added; name the '
            f"right layout with --layout, --pattern or --subjects, or move the strays, such as {examples[subject]}"
        )

    def _rows_by_subject(self) -> dict[str, list[int]]:
        """Each subject's rows, in rising order."""
        rows = defaultdict(list)
        for row, face in enumerate(self.faces):
            rows[face.subject].append(row)
        return rows

    def _has_new_face(self, rows: Sequence[int]) -> bool:
        return rows[-1] >= self.first_new

    def _is_named(self, rows: Iterable[int]) -> bool:
        return any(self.faces[row].is_named for row in rows)

    def _mean_embeddings(self, rows_of_subjects: Iterable[list[int]]) -> Tensor:
        embeddings = self.embeddings.numpy()
        return torch.from_numpy(np.stack([embeddings[rows].mean(0) for rows in rows_of_subjects]))

    def _read_thumbnails(self, rows: Sequence[int]) -> list[bytes]:
        """The rows' thumbnails. That of a stored face is made from its crop when it is first needed."""
        faces = [self.faces[row] for row in rows]
        unread = [face for face in faces if face.face_id not in self.thumbnails]
        unread.sort(key=lambda face: face.part)
        for batch in chunks(unread, _IMAGES_PER_READ):
            for face, image in zip(batch, self.workspace.images(batch), strict=True):
                self.thumbnails[face.face_id] = thumbnail(png.open_png(image))
        return [self.thumbnails[face.face_id] for face in faces]

    def _reject(self, reasons_by_row: Mapping[int, str]) -> None:
        """Records the reasons and drops those rows, so that the later checks do not see them."""
        for row, reason in reasons_by_row.items():
            self.reasons[self.faces[row].source] = reason
        kept_rows = [row for row in range(len(self.faces)) if row not in reasons_by_row]
        self.faces = [self.faces[row] for row in kept_rows]
        self.embeddings = self.embeddings[kept_rows]


def _aliases_error(aliases: Sequence[tuple[str, str]]) -> UserError:
    """The error for pairs of subjects that look like one person. If there are more than one, it prints them all."""
    others = ""
    if len(aliases) > 1:
        for first, second in aliases:
            note(f'"{first}" and "{second}" look like one person')
        others = f" (the first of {len(aliases):,} such pairs, named above)"
    first, second = aliases[0]
    return UserError(
        f'the subjects "{first}" and "{second}" look like one person{others}, so no face was added; '
        "remove one, or name the two after --same-person or after --twins"
    )
