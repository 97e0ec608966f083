"""The `import` stage: morphs that another tool made become a run, aligned as the workspace's photos were."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from PIL import Image

from raymorph.errors import UserError
from raymorph.faces.alignment import Aligner
from raymorph.faces.pair_list import Pair, read_pair_list
from raymorph.faces.photos import UnusablePhoto, list_folder
from raymorph.mad.exported import BONA_FIDE
from raymorph.morphing.methods import METHODS
from raymorph.recognition.catalog import find_systems
from raymorph.settings import Import
from raymorph.stages.cluster import cluster, this_node
from raymorph.stages.cluster.attempts import Attempt, Batcher, Failed
from raymorph.stages.cluster.shards import run_shards
from raymorph.stages.prepare.crops import PHOTOS_PER_BATCH
from raymorph.stages.prepare.photo_transfer import fetch_photo
from raymorph.stages.progress import Outcome, counted, note
from raymorph.storage import png
from raymorph.storage.hashing import digest, file_sha256
from raymorph.storage.paths import Location, StoragePath, map_in_threads, to_path
from raymorph.validation import check_plain_name, check_settings
from raymorph.views import MASTER
from raymorph.workspace import inventory, morphs
from raymorph.workspace.model_choice import UNTRAINED
from raymorph.workspace.pair_sets import PairSet, extend, pair_sets
from raymorph.workspace.pair_spool import pair_spool
from raymorph.workspace.runs import IMPORTED, Plan, Run, Shard, plans
from raymorph.workspace.upgrade import upgrade
from raymorph.workspace.workspace import Workspace

_MORPHS_PER_SHARD = 128
_RUN_HASH_LENGTH = 10


def import_morphs(images: Location, location: Location, settings: Import | None = None) -> Outcome:
    """Stores the morphs in a folder as a run. The run is named after their content, so other files make another."""
    workspace = Workspace.open(location)
    folder = to_path(images)
    settings = check_settings(settings or workspace.settings.imported)
    if not settings.list:
        raise UserError("--list is missing; name a file that has each morph's two source photos, and its own file")
    list_file = to_path(settings.list)
    method = _method_name(settings, folder)
    systems = [system.record() for system in find_systems(settings.systems)] if settings.systems else []
    pairs = _read_morph_list(workspace, list_file, folder)
    aligner = Aligner.from_settings(workspace.collection(pairs[0].a.collection))
    run = _imported_run(method, _content_digest(pairs, folder), systems, aligner.master_size)

    with workspace.exclusive(f"generating {run.name}", wait=True):
        pair_set = _earlier_pair_set(workspace, run) or _find_or_store_pair_set(workspace, pairs, list_file.stem)
        upgrade(workspace)
        run.store(workspace)
        shards = _store_plans(workspace, run, pair_set)
        finished_names = morphs.finished_shards(workspace, run.name)
        unfinished = [shard for shard in shards if shard.name not in finished_names]
        if unfinished:
            morphs.delete_outdated_parts(
                workspace, {shard.name for shard in unfinished}, ["detections", "morph_embeddings"]
            )
            listed_shards = _with_pairs(workspace, unfinished, pairs)
            resources = replace(settings, gpus_per_worker=settings.gpus_per_worker or 0)
            with cluster():
                make_worker = partial(MorphImporter, workspace, run, folder, aligner, this_node())
                run_shards(workspace, make_worker, listed_shards, resources, "Importing", "morph")
        inventory.add_new_files(workspace)

    tally = morphs.total(morphs.tallies(workspace, shards))
    example = f" (such as {tally.reason})" if tally.failures else ""
    return Outcome(
        f'The run {run.name} has {counted(tally.morphs, "morph")} of "{pair_set.name}" in {location}/morphs and '
        f"{counted(tally.failures, 'failure')}{example}.",
        f"raymorph evaluate {location}",
    )


def _method_name(settings: Import, folder: StoragePath) -> str:
    """The name that the morphs get as their method. By default it is their folder's."""
    name = settings.method or folder.name
    name = name.lstrip("_")  # Parquet readers pass over a file whose name begins with an underscore.
    method = check_plain_name(name, "method (--method)").lower()
    if method in METHODS or method == BONA_FIDE:
        raise UserError(f'"{method}" is a name that raymorph uses; give these morphs another --method')
    return method


def _read_morph_list(workspace: Workspace, list_file: StoragePath, folder: StoragePath) -> list[Pair]:
    """The pairs of the user's list. Each pair's name is that of its morph's file in the folder."""
    reject_reasons = {row["source"]: row["reason"] for row in workspace.rows("rejects")}
    listing = list_folder(folder)
    pairs = list(read_pair_list(list_file, workspace.faces(), reject_reasons, note, listing.photos))
    if not pairs:
        raise UserError(f"{list_file} has headings but no morph; give three file names on each line")
    unlisted_count = len(listing.photos) + len(listing.passed_over) - len(pairs)
    if unlisted_count:
        note(f"The list leaves out {counted(unlisted_count, 'file')} of {folder}")
    return pairs


def _face_ids(pair: Pair) -> tuple[str, str]:
    return pair.a.face_id, pair.b.face_id


def _content_digest(pairs: Sequence[Pair], folder: StoragePath) -> str:
    """A hash of every morph's file with its two faces. The files' names and their order play no part."""
    file_hashes = map_in_threads(lambda pair: file_sha256(folder / str(pair.name)), pairs)
    return digest(sorted(zip(map(_face_ids, pairs), file_hashes, strict=True)))


def _imported_run(method: str, content_digest: str, systems: list[dict[str, Any]], size: int) -> Run:
    """The record of a run whose morphs have no model. The hash of their files stands in for that of a model."""
    name = f"{method}-{digest(content_digest, systems)[:_RUN_HASH_LENGTH]}"
    return Run(
        name=name,
        method=method,
        model=IMPORTED,
        model_sha256=content_digest,
        view=list(MASTER),
        size=size,
        recipe={},
        systems=systems,
        training=UNTRAINED,
    )


def _earlier_pair_set(workspace: Workspace, run: Run) -> PairSet | None:
    """The pair set that these files were imported into before, without the segments that it has gained since."""
    earlier_plans = plans(workspace, run.name)
    if not earlier_plans:
        return None
    last_plan = earlier_plans[-1]
    pair_set = pair_sets(workspace).get(last_plan.pair_set)
    if pair_set is None:
        return None
    segments = [segment for segment in pair_set.segments if segment.number <= last_plan.segment]
    return replace(pair_set, segments=segments)


def _find_or_store_pair_set(workspace: Workspace, pairs: Sequence[Pair], list_name: str) -> PairSet:
    """A pair set of exactly these pairs. A stored one is preferred, so that methods can be compared on it."""
    with pair_spool() as spool, workspace.exclusive("storing pairs", wait=True):
        spool.add((pair.a.face_id, pair.b.face_id, None) for pair in pairs)
        stored_sets = pair_sets(workspace)
        for pair_set in stored_sets.values():
            if pair_set.count != len(pairs):
                continue
            unnamed_rows = ((face_a, face_b, None) for face_a, face_b, _ in pair_set.rows(workspace))
            if spool.contains_all(unnamed_rows):
                return pair_set

        name = list_name
        numbers = itertools.count(2)
        while name in stored_sets:
            name = f"{list_name}-{next(numbers)}"
        extend(workspace, PairSet(name, pairs[0].a.collection), spool, [], {"list": list_name})
        return pair_sets(workspace)[name]


def _store_plans(workspace: Workspace, run: Run, pair_set: PairSet) -> list[Shard]:
    """Stores the run's plan for each segment, and returns their shards in order.

    The last plan is stored first, as it tells how far the pair set reached when the run was imported.
    """
    shards: list[Shard] = []
    for segment in reversed(pair_set.segments):
        plan = Plan(run.name, segment.name, segment.content, segment.count, _MORPHS_PER_SHARD, segment.number)
        shards = plan.settle(workspace).shards() + shards
    return shards


@dataclass(frozen=True)
class _ListedShard:
    """A shard with the lines of the user's list that it covers."""

    shard: Shard
    pairs: Mapping[str, Pair]
    """The pairs by morph id. A pair's name is that of its morph's file."""

    def __len__(self) -> int:
        return len(self.shard)


def _with_pairs(workspace: Workspace, shards: Sequence[Shard], pairs: Sequence[Pair]) -> list[_ListedShard]:
    pairs_by_faces = {_face_ids(pair): pair for pair in pairs}
    listed_shards = []
    for shard in shards:
        shard_pairs = {morph_id: pairs_by_faces[face_ids] for morph_id, face_ids in shard.planned(workspace).items()}
        listed_shards.append(_ListedShard(shard, shard_pairs))
    return listed_shards


class MorphImporter:
    """The worker that aligns and stores a shard of morphs. A file that gives no crop becomes a failure."""

    def __init__(self, workspace: Workspace, run: Run, folder: StoragePath, aligner: Aligner, driver_node: str) -> None:
        self.workspace = workspace
        self.run = run
        self.folder = folder
        self.driver_node = driver_node
        self.align = aligner.load()
        self.batcher = Batcher(PHOTOS_PER_BATCH)

    def __call__(self, listed: _ListedShard, attempt: Attempt) -> None:
        pairs = list(listed.pairs.values())
        crops = self.batcher.run(len(pairs), attempt, lambda indices: [self._crop(pairs[index]) for index in indices])
        rows = []
        failure_reasons = {}
        for morph_id, pair, crop in zip(listed.pairs, pairs, crops, strict=True):
            if isinstance(crop, Failed):
                failure_reasons[morph_id] = f"{pair.name}: {crop.reason}"
            else:
                rows.append(self._morph_row(morph_id, pair, listed.shard.pair_set, crop))
        morphs.commit(self.workspace, listed.shard, rows, failure_reasons, is_retry=False)

    def _crop(self, pair: Pair) -> Image.Image | Failed:
        try:
            photo = fetch_photo(self.folder / str(pair.name), self.driver_node)
            crop, _ = self.align(photo)
        except UnusablePhoto as reason:
            return Failed(str(reason))
        return crop

    def _morph_row(self, morph_id: str, pair: Pair, pair_set: str, crop: Image.Image) -> dict[str, Any]:
        """A row of `morphs/`. The PNG file says too that it is a morph, and which."""
        provenance = {"morph_id": morph_id, "run": self.run.name, "method": self.run.method}
        return {
            **provenance,
            "pair_set": pair_set,
            "face_a": pair.a.face_id,
            "face_b": pair.b.face_id,
            "subject_a": pair.a.subject,
            "subject_b": pair.b.subject,
            "split": pair.a.split,
            "view": self.run.view,
            "image": png.encode(crop, Description=png.MORPH_NOTICE, Source=str(pair.name), **provenance),
        }
