"""The `pairs` stage: it chooses which photos to morph, and stores the choice as a pair set."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from raymorph.errors import UserError, suggest
from raymorph.faces.attributes import Attributes
from raymorph.faces.labels import Face
from raymorph.faces.names import normal_name
from raymorph.faces.pair_list import Pair, read_pair_list
from raymorph.faces.pairing import random_pairs, similar_pairs
from raymorph.recognition.catalog import find_system
from raymorph.recognition.installed import InstalledSystem
from raymorph.settings import Pairs
from raymorph.stages.embeddings import face_embeddings
from raymorph.stages.embeddings.reading import EmbeddingSpec
from raymorph.stages.progress import Outcome, counted, note
from raymorph.storage.paths import Location, StoragePath, to_path
from raymorph.validation import check_settings
from raymorph.workspace.models import finished_models
from raymorph.workspace.pair_sets import PairSet, destination_set, extend
from raymorph.workspace.pair_spool import PairSpool, pair_spool
from raymorph.workspace.workspace import Workspace

_PAIRS_PER_BATCH = 4096

_Classes = Mapping[str, tuple[str, ...]]
"""The class of each subject that may be paired: its values of the --same attributes. No pair spans two classes."""


class _PairChoice(NamedTuple):
    """The pairs that a list or a rule gives."""

    pairs: Iterator[Pair]
    """A stream, as there may be too many for memory."""
    origin: str
    """The name of the list or the rule, after which the pair set is named by default."""
    chosen_by: list[dict[str, Any]]
    """The records of the FR systems that had a say in the choice."""


class _SpooledPairs(NamedTuple):
    """What is known of the chosen pairs once all have been seen."""

    collection: str
    pair_count: int
    subject_count: int


def pairs(location: Location, settings: Pairs | None = None) -> Outcome:
    """Chooses pairs of source photos, or reads the user's list of them, and stores those that the workspace lacks."""
    workspace = Workspace.open(location)
    settings = check_settings(settings or workspace.settings.pairs)
    faces = workspace.faces()
    if settings.collection is not None:
        faces = _faces_of_collection(faces, settings.collection)
    classes = _subject_classes(faces, settings)
    if settings.list is not None:
        choice = _choose_from_list(workspace, to_path(settings.list), faces, classes)
    else:
        choice = _choose_by_rule(workspace, settings, faces, classes)

    with pair_spool() as spool:
        spooled = _fill_spool(spool, choice.pairs, settings)
        name = settings.name or _default_name(choice.origin, settings)
        with workspace.exclusive("storing pairs", wait=True):
            pair_set = destination_set(workspace, spool, spooled.collection, name, bool(settings.name), settings.add)
            added_count = extend(workspace, pair_set, spool, choice.chosen_by, settings.recorded("add"))

    next_command = "generate" if finished_models(workspace) else "train"
    return Outcome(_summary(location, settings, spooled, pair_set, added_count), f"raymorph {next_command} {location}")


def _faces_of_collection(faces: Sequence[Face], collection: str) -> list[Face]:
    names = sorted({face.collection for face in faces})
    spellings = [name for name in names if normal_name(name) == normal_name(collection)]
    if not spellings:
        hint = suggest(collection, names) or f"; there are: {', '.join(names)}"
        raise UserError(f'no collection "{collection}"{hint}')
    return [face for face in faces if face.collection in spellings]


def _subject_classes(faces: Sequence[Face], settings: Pairs) -> _Classes:
    """The class of each subject that meets --where and has a value for every attribute of --same."""
    if bool(settings.attributes) != bool(settings.same or settings.where):
        raise UserError("--attributes goes with --same or --where; give both")
    subjects = {face.subject for face in faces}
    if not settings.attributes:
        return dict.fromkeys(subjects, ())
    attributes = Attributes(to_path(settings.attributes), subjects, note)
    columns = [attributes.values(name) for name in settings.same]
    meeting_conditions = [attributes.subjects_with(condition) for condition in settings.where]
    classes = {}
    for subject in subjects.intersection(*columns, *meeting_conditions):
        classes[subject] = tuple(column[subject] for column in columns)
    return classes


def _choose_from_list(workspace: Workspace, path: StoragePath, faces: Sequence[Face], classes: _Classes) -> _PairChoice:
    reject_reasons = {row["source"]: row["reason"] for row in workspace.rows("rejects")}
    listed = read_pair_list(path, faces, reject_reasons, note)
    return _PairChoice(_within_classes(listed, classes), path.stem, chosen_by=[])


def _within_classes(listed: Iterator[Pair], classes: _Classes) -> Iterator[Pair]:
    """The pairs whose two subjects are of one class. At the end it tells the user how many were not."""
    left_out_count = 0
    for pair in listed:
        if pair.a.subject in classes and classes[pair.a.subject] == classes.get(pair.b.subject):
            yield pair
        else:
            left_out_count += 1
    if left_out_count:
        note(f"--same and --where leave out {counted(left_out_count, 'pair')} of the list")


def _choose_by_rule(workspace: Workspace, settings: Pairs, faces: Sequence[Face], classes: _Classes) -> _PairChoice:
    """Random pairs, or those of the subjects who look most alike."""
    photos_by_subject = _pairable_subjects([face for face in faces if face.subject in classes], settings.split)
    subjects = sorted(photos_by_subject, key=lambda subject: classes[subject])
    class_sizes = list(Counter(classes[subject] for subject in subjects).values())
    subject_photos = [photos_by_subject[subject] for subject in subjects]
    subject_sources = [[face for face in photos if face.is_source] for photos in subject_photos]

    if settings.choose == "random":
        face_pairs = random_pairs(subject_sources, settings.count, settings.seed, class_sizes)
        chosen_by = []
    else:
        system = find_system(settings.system)
        means = _mean_embeddings(workspace, subject_photos, system, settings)
        comparator = system.description.comparator
        face_pairs = similar_pairs(
            subject_sources, means, comparator, settings.count, settings.per_subject_pair, settings.seed, class_sizes
        )
        chosen_by = [system.record()]
    return _PairChoice(itertools.starmap(Pair, face_pairs), settings.choose, chosen_by)


def _pairable_subjects(faces: Sequence[Face], split: str) -> dict[str, list[Face]]:
    """All the photos of each subject in the split who has a source photo."""
    subjects = {face.subject for face in faces if face.split == split and face.is_source}
    photos_by_subject = defaultdict(list)
    for face in faces:
        if face.subject in subjects:
            photos_by_subject[face.subject].append(face)

    collections = sorted({face.collection for face in faces if face.subject in subjects and face.is_source})
    if len(collections) > 1:
        raise UserError(f"several collections have source photos ({', '.join(collections)}); give --collection")
    if len(subjects) < 2:
        raise UserError(
            f"the {split} split has {counted(len(subjects), 'subject')} with a source photo, and a pair needs two; "
            "prepare more photos, or choose another --split"
        )
    return photos_by_subject


def _mean_embeddings(
    workspace: Workspace, subject_photos: Sequence[Sequence[Face]], system: InstalledSystem, settings: Pairs
) -> Tensor:
    """The mean embedding of each subject's photos."""
    faces = list(itertools.chain.from_iterable(subject_photos))
    (embeddings,) = face_embeddings(workspace, faces, [EmbeddingSpec(system)], settings)
    photo_counts = [len(photos) for photos in subject_photos]
    return torch.stack([subject_embeddings.mean(0) for subject_embeddings in embeddings.split(photo_counts)])


def _fill_spool(spool: PairSpool, chosen: Iterator[Pair], settings: Pairs) -> _SpooledPairs:
    """Puts each chosen pair into the spool once. It is an error if there is none."""
    subjects = set()
    pair_count = 0
    repeat_count = 0
    collection = ""
    while batch := list(itertools.islice(chosen, _PAIRS_PER_BATCH)):
        new_count = spool.add((pair.a.face_id, pair.b.face_id, pair.name) for pair in batch)
        pair_count += new_count
        repeat_count += len(batch) - new_count
        subjects |= {face.subject for pair in batch for face in (pair.a, pair.b)}
        collection = batch[0].a.collection

    if not pair_count and (settings.same or settings.where):
        raise UserError("no pair meets --same and --where; ask for less")
    if not pair_count:
        raise UserError(f"{settings.list} has headings but no pair; give two photo names on each line")
    if repeat_count:
        note(f"{settings.list}: left out {counted(repeat_count, 'repeat')} of earlier pairs")
    return _SpooledPairs(collection, pair_count, len(subjects))


def _default_name(origin: str, settings: Pairs) -> str:
    """A name for the pair set that says how it was chosen, such as `similar-same-gender`."""
    same_attributes = [f"same-{attribute}" for attribute in settings.same]
    return "-".join([origin, *same_attributes, *settings.where])


def _summary(location: Location, settings: Pairs, spooled: _SpooledPairs, pair_set: PairSet, added_count: int) -> str:
    """What the pair set now holds. `pair_set` is as it was before the pairs were added."""
    contents = f"{counted(spooled.pair_count, 'pair')} of {spooled.subject_count:,} subjects"
    total_count = pair_set.count + added_count
    if total_count > spooled.pair_count:
        contents = f"{total_count:,} pairs, which include these {contents}"
    if settings.list is None and spooled.pair_count < settings.count:
        contents += f" (all that there are; {settings.count:,} were asked for)"
    if pair_set.segments:
        contents += f"; {added_count:,} are new"
    return f'The pair set "{pair_set.name}" in {location}/pairs has {contents}.'
