"""pairs: choosing which photos to morph."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict

import torch

from raymorph.errors import UserError, suggest
from raymorph.faces.labels import Face
from raymorph.faces.pair_list import Pair, read_pair_list
from raymorph.faces.pairing import random_pairs, similar_pairs
from raymorph.presets import PRESETS
from raymorph.recognition.catalog import find_system
from raymorph.settings import Pairs
from raymorph.stages.embeddings import face_embeddings
from raymorph.stages.progress import Outcome, counted, note
from raymorph.validation import checked
from raymorph.workspace.models import MODEL_FILE
from raymorph.workspace.pair_sets import store_pair_set
from raymorph.workspace.workspace import Location, Workspace, local_path


def pairs(location: Location, settings: Pairs | None = None) -> Outcome:
    workspace = Workspace.open(location)
    settings = checked(settings or PRESETS[workspace.preset].pairs)
    faces, chosen_by, shortfall = workspace.faces(), [], ""
    if settings.collection is not None:
        names = sorted({face.collection for face in faces})
        if settings.collection not in names:
            hint = suggest(settings.collection, names) or f"; there are: {', '.join(names)}"
            raise UserError(f'no collection "{settings.collection}"{hint}')
        faces = [face for face in faces if face.collection == settings.collection]

    if settings.list is not None:
        path = local_path(settings.list)
        listed = read_pair_list(path, faces, {row["source"]: row["reason"] for row in workspace.rows("rejects")})
        for text in listed.notes[:10]:
            note(f"{path}: {text}")
        chosen, stem = listed.pairs, path.stem
    else:
        subjects, stem = _candidates(faces, settings.split), settings.choose
        sources = [[face for face in photos if face.is_source] for photos in subjects]
        if settings.choose == "random":
            found = random_pairs(sources, settings.count, settings.seed)
        else:
            system = find_system(settings.system)
            (embeddings,) = face_embeddings(workspace, [face for photos in subjects for face in photos], [system])
            means = torch.stack([own.mean(0) for own in embeddings.split([len(photos) for photos in subjects])])
            comparator, chosen_by = system.description.comparator, [system.record()]
            found = similar_pairs(sources, means, comparator, settings.count, settings.per_subject_pair, settings.seed)
        chosen = [Pair(a, b) for a, b in found]
        shortfall = f" (all that there are; {settings.count:,} were asked for)" if len(chosen) < settings.count else ""

    with workspace.exclusive("storing pairs", wait=True):
        pair_set = store_pair_set(workspace, chosen, stem, chosen_by, asdict(settings))
    people = len({face.subject for pair in chosen for face in (pair.a, pair.b)})
    trained = any(workspace.root.glob(f"models/*/{MODEL_FILE}"))
    return Outcome(
        f'The pair set "{pair_set.name}" in {location}/pairs has {counted(len(chosen), "pair")} of {people} '
        f"subjects{shortfall}.",
        f"raymorph {'generate' if trained else 'train'} {location}",
    )


def _candidates(faces: Sequence[Face], split: str) -> list[list[Face]]:
    """The photos, by subject, of those in the split who have a source photo."""
    eligible = {face.subject for face in faces if face.split == split and face.is_source}
    subjects = defaultdict(list)
    for face in faces:
        if face.subject in eligible:
            subjects[face.subject].append(face)
    if len(collections := sorted({photos[0].collection for photos in subjects.values()})) > 1:
        raise UserError(f"several collections have source photos ({', '.join(collections)}); give --collection")
    if len(subjects) < 2:
        raise UserError(
            f"the {split} split has {counted(len(subjects), 'subject')} with a source photo, and a pair needs two; "
            "prepare more photos, or choose another --split"
        )
    return list(subjects.values())
