"""import: morphs that another tool made become a run, aligned as the workspace's photos were."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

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
from raymorph.stages.prepare.crops import BATCH, read_from
from raymorph.stages.progress import Outcome, counted, note
from raymorph.storage import png
from raymorph.storage.hashing import digest, file_sha256
from raymorph.storage.paths import Location, StoragePath, map_in_threads, to_path
from raymorph.validation import check_settings, plain_name
from raymorph.views import MASTER
from raymorph.workspace import inventory, morphs
from raymorph.workspace.model_choice import UNTRAINED
from raymorph.workspace.pair_sets import PairSet, extend, pair_sets
from raymorph.workspace.pair_spool import pair_spool
from raymorph.workspace.runs import IMPORTED, Plan, Run, Shard, plans
from raymorph.workspace.upgrade import upgrade
from raymorph.workspace.workspace import Workspace

SHARD_SIZE = 128


@dataclass(frozen=True)
class _Lot:
    shard: Shard
    pairs: Mapping[str, Pair]
    """By morph_id. A pair's name is its morph's file."""

    def __len__(self) -> int:
        return len(self.shard)


class Importer:
    def __init__(self, workspace: Workspace, run: Run, folder: StoragePath, aligner: Aligner, driver: str) -> None:
        self.workspace, self.run, self.folder, self.driver = workspace, run, folder, driver
        self.align = aligner.load()
        self.batcher = Batcher(BATCH)

    def _crop(self, pair: Pair) -> Image.Image | Failed:
        try:
            return self.align(read_from(self.driver, self.folder / str(pair.name)))[0]
        except UnusablePhoto as reason:
            return Failed(str(reason))

    def __call__(self, lot: _Lot, attempt: Attempt) -> None:
        rows, reasons, run = [], {}, self.run
        pairs = list(lot.pairs.values())
        crops = self.batcher.run(len(pairs), attempt, lambda items: [self._crop(pairs[item]) for item in items])
        for (key, (a, b, name)), crop in zip(lot.pairs.items(), crops, strict=True):
            if isinstance(crop, Failed):
                reasons[key] = f"{name}: {crop.reason}"
                continue
            marks = {"morph_id": key, "run": run.name, "method": run.method}
            image = png.encode(crop, Description=png.MORPH_NOTICE, Source=str(name), **marks)
            labels = {"face_a": a.face_id, "face_b": b.face_id, "subject_a": a.subject, "subject_b": b.subject}
            rows.append(
                marks | labels | {"pair_set": lot.shard.pair_set, "split": a.split, "view": run.view, "image": image}
            )
        morphs.commit(self.workspace, lot.shard, rows, reasons, again=False)


def import_morphs(images: Location, location: Location, settings: Import | None = None) -> Outcome:
    """The run is named after the files' content, so other files make another run."""
    workspace, folder = Workspace.open(location), to_path(images)
    settings = check_settings(settings or workspace.settings.imported)
    if not settings.list:
        raise UserError("--list is missing; name a file that has each morph's two source photos, and its own file")
    # Parquet readers pass over a file whose name begins with an underscore.
    method = plain_name((settings.method or folder.name).lstrip("_"), "method (--method)").lower()
    if method in (*METHODS, BONA_FIDE):
        raise UserError(f'"{method}" is a name that raymorph uses; give these morphs another --method')
    systems = [system.record() for system in find_systems(settings.systems)] if settings.systems else []
    rejects = {row["source"]: row["reason"] for row in workspace.rows("rejects")}
    listing = list_folder(folder)
    listed = list(read_pair_list(to_path(settings.list), workspace.faces(), rejects, note, listing.photos))
    if not listed:
        raise UserError(f"{settings.list} has headings but no morph; give three file names on each line")
    if left_out := len(listing.photos) + len(listing.passed_over) - len(listed):
        note(f"The list leaves out {counted(left_out, 'file')} of {images}")
    pairs = {(pair.a.face_id, pair.b.face_id): pair for pair in listed}
    aligner = Aligner.of(workspace.collection(listed[0].a.collection))
    content = digest(
        sorted(zip(pairs, map_in_threads(lambda pair: file_sha256(folder / str(pair.name)), listed), strict=True))
    )
    name = f"{method}-{digest(content, systems)[:10]}"
    run = Run(name, method, IMPORTED, content, list(MASTER), aligner.master_size, {}, systems, UNTRAINED)

    with workspace.exclusive(f"generating {run.name}", wait=True):
        pair_set = _earlier_pair_set(workspace, run) or _pair_set(workspace, listed, to_path(settings.list).stem)
        upgrade(workspace)
        run.store(workspace)
        shards = _planned_shards(workspace, run, pair_set)
        done = morphs.finished_shards(workspace, name)
        if todo := [shard for shard in shards if shard.name not in done]:
            morphs.forget(workspace, {shard.name for shard in todo}, ["detections", "morph_embeddings"])
            lots = [_Lot(one, {key: pairs[ends] for key, ends in one.planned(workspace).items()}) for one in todo]
            resources = replace(settings, gpus_per_worker=settings.gpus_per_worker or 0)
            with cluster():
                worker = partial(Importer, workspace, run, folder, aligner, this_node())
                run_shards(workspace, worker, lots, resources, "Importing", "morph")
        inventory.add_new_files(workspace)
    tally = morphs.total(morphs.tallies(workspace, shards))
    return Outcome(
        f'The run {name} has {counted(tally.morphs, "morph")} of "{pair_set.name}" in {location}/morphs and '
        f"{counted(tally.failures, 'failure')}{f' (such as {tally.reason})' if tally.failures else ''}.",
        f"raymorph evaluate {location}",
    )


def _planned_shards(workspace: Workspace, run: Run, pair_set: PairSet) -> list[Shard]:
    """Stores the run's plans. The last goes first, as it tells how far the set reached when the run was imported."""
    shards: list[Shard] = []
    for segment in reversed(pair_set.segments):
        plan = Plan(run.name, segment.name, segment.content, segment.count, SHARD_SIZE, segment.number)
        shards = plan.settle(workspace).shards() + shards
    return shards


def _earlier_pair_set(workspace: Workspace, run: Run) -> PairSet | None:
    """The pair set that these files were imported into before, without the segments that it has gained since."""
    earlier = plans(workspace, run.name)
    pair_set = pair_sets(workspace).get(earlier[-1].pair_set) if earlier else None
    if pair_set is None:
        return None
    return replace(pair_set, segments=[one for one in pair_set.segments if one.number <= earlier[-1].segment])


def _pair_set(workspace: Workspace, listed: Sequence[Pair], stem: str) -> PairSet:
    """One that has exactly these pairs, so that methods stand side by side; else a new one."""
    with pair_spool() as spool, workspace.exclusive("storing pairs", wait=True):
        spool.add((pair.a.face_id, pair.b.face_id, None) for pair in listed)
        known = pair_sets(workspace)
        for one in known.values():
            if one.count == len(listed) and spool.holds((a, b, None) for a, b, _ in one.rows(workspace)):
                return one
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        name = next(name for name in names if name not in known)
        extend(workspace, PairSet(name, listed[0].a.collection), spool, [], {"list": stem})
        return pair_sets(workspace)[name]
