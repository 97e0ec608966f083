"""pairs: choosing which photos to morph."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

import torch

from raymorph.errors import UserError, suggest
from raymorph.faces.attributes import Attributes
from raymorph.faces.labels import Face
from raymorph.faces.names import normal_name
from raymorph.faces.pair_list import Pair, read_pair_list
from raymorph.faces.pairing import random_pairs, similar_pairs
from raymorph.recognition.catalog import find_system
from raymorph.settings import Pairs
from raymorph.stages.embeddings import face_embeddings
from raymorph.stages.embeddings.reading import EmbeddingSpec
from raymorph.stages.progress import Outcome, counted, note
from raymorph.storage.paths import Location, to_path
from raymorph.validation import check_settings
from raymorph.workspace.models import finished_models
from raymorph.workspace.pair_sets import extend, home_for
from raymorph.workspace.pair_spool import pair_spool
from raymorph.workspace.workspace import Workspace


def pairs(location: Location, settings: Pairs | None = None) -> Outcome:
    workspace = Workspace.open(location)
    settings = check_settings(settings or workspace.settings.pairs)
    faces, chosen_by = workspace.faces(), []
    if settings.collection is not None:
        names = sorted({face.collection for face in faces})
        wanted = [name for name in names if normal_name(name) == normal_name(settings.collection)]
        if not wanted:
            hint = suggest(settings.collection, names) or f"; there are: {', '.join(names)}"
            raise UserError(f'no collection "{settings.collection}"{hint}')
        faces = [face for face in faces if face.collection in wanted]

    chosen: Iterator[Pair]
    class_of = _classes(faces, settings)
    if settings.list is not None:
        path, rejects = to_path(settings.list), {row["source"]: row["reason"] for row in workspace.rows("rejects")}
        chosen, stem = _within(read_pair_list(path, faces, rejects, note), class_of), path.stem
    else:
        subjects, stem = (
            _candidates([face for face in faces if face.subject in class_of], settings.split),
            settings.choose,
        )
        subjects.sort(key=lambda photos: class_of[photos[0].subject])
        classes = list(Counter(class_of[photos[0].subject] for photos in subjects).values())
        sources = [[face for face in photos if face.is_source] for photos in subjects]
        if settings.choose == "random":
            found = random_pairs(sources, settings.count, settings.seed, classes)
        else:
            system, own = find_system(settings.system), [face for photos in subjects for face in photos]
            (embeddings,) = face_embeddings(workspace, own, [EmbeddingSpec(system)], settings)
            means = torch.stack([own.mean(0) for own in embeddings.split([len(photos) for photos in subjects])])
            comparator, chosen_by = system.description.comparator, [system.record()]
            found = similar_pairs(
                sources, means, comparator, settings.count, settings.per_subject_pair, settings.seed, classes
            )
        chosen = itertools.starmap(Pair, found)

    with pair_spool() as spool:
        people, read, count = set(), 0, 0
        for some in iter(lambda: list(itertools.islice(chosen, 4096)), []):
            count += spool.add((pair.a.face_id, pair.b.face_id, pair.name) for pair in some)
            people |= {face.subject for pair in some for face in (pair.a, pair.b)}
            read, collection = read + len(some), some[0].a.collection
        if not count and (settings.same or settings.where):
            raise UserError("no pair meets --same and --where; ask for less")
        if not count:
            raise UserError(f"{settings.list} has headings but no pair; give two photo names on each line")
        if read > count:
            note(f"{settings.list}: left out {counted(read - count, 'repeat')} of earlier pairs")
        with workspace.exclusive("storing pairs", wait=True):
            limits = [*(f"same-{name}" for name in settings.same), *settings.where]
            name, named = settings.name or "-".join([stem, *limits]), bool(settings.name)
            pair_set = home_for(workspace, spool, collection, name, named, settings.add)
            added = extend(workspace, pair_set, spool, chosen_by, settings.recorded("add"))

    short = settings.list is None and count < settings.count
    shortfall = f" (all that there are; {settings.count:,} were asked for)" if short else ""
    whole = f"{pair_set.count + added:,} pairs, which include these " if pair_set.count + added > count else ""
    return Outcome(
        f'The pair set "{pair_set.name}" in {location}/pairs has {whole}{counted(count, "pair")} of {len(people):,} '
        f"subjects{shortfall}{f'; {added:,} are new' if pair_set.segments else ''}.",
        f"raymorph {'generate' if finished_models(workspace) else 'train'} {location}",
    )


def _classes(faces: Sequence[Face], settings: Pairs) -> dict[str, tuple[str, ...]]:
    """The subjects that may be paired. Two may be paired with each other if they have the same entry."""
    subjects = {face.subject for face in faces}
    if bool(settings.attributes) != bool(settings.same or settings.where):
        raise UserError("--attributes goes with --same or --where; give both")
    if not settings.attributes:
        return dict.fromkeys(subjects, ())
    table = Attributes(to_path(settings.attributes), subjects, note)
    columns = [table.values(name) for name in settings.same]
    eligible = subjects.intersection(*columns, *map(table.having, settings.where))
    return {subject: tuple(column[subject] for column in columns) for subject in eligible}


def _within(listed: Iterator[Pair], class_of: Mapping[str, tuple[str, ...]]) -> Iterator[Pair]:
    left_out = 0
    for pair in listed:
        if pair.a.subject in class_of and class_of[pair.a.subject] == class_of.get(pair.b.subject):
            yield pair
        else:
            left_out += 1
    if left_out:
        note(f"--same and --where leave out {counted(left_out, 'pair')} of the list")


def _candidates(faces: Sequence[Face], split: str) -> list[list[Face]]:
    """The photos, by subject, of those in the split who have a source photo."""
    eligible = {face.subject for face in faces if face.split == split and face.is_source}
    subjects = defaultdict(list)
    for face in faces:
        if face.subject in eligible:
            subjects[face.subject].append(face)
    collections = sorted({face.collection for face in faces if face.subject in eligible and face.is_source})
    if len(collections) > 1:
        raise UserError(f"several collections have source photos ({', '.join(collections)}); give --collection")
    if len(subjects) < 2:
        raise UserError(
            f"the {split} split has {counted(len(subjects), 'subject')} with a source photo, and a pair needs two; "
            "prepare more photos, or choose another --split"
        )
    return list(subjects.values())
