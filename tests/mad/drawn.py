"""Workspaces of drawn pictures, stored without a stage, so that a test decides every split, colour and run."""

import csv
import itertools
from dataclasses import replace

import numpy as np
from PIL import Image

from raymorph.settings import Prepare
from raymorph.storage import files, png
from raymorph.storage.hashing import digest
from raymorph.views import MASTER
from raymorph.workspace import morphs
from raymorph.workspace.inventory import start_inventory
from raymorph.workspace.model_choice import UNTRAINED
from raymorph.workspace.pair_sets import PairSet, extend, pair_sets
from raymorph.workspace.pair_spool import pair_spool
from raymorph.workspace.runs import IMPORTED, Plan, Run
from raymorph.workspace.tables import FACES, parquet_bytes
from raymorph.workspace.workspace import Workspace

SIZE = 64


def picture(name, grey=False):
    """A blurred pattern of random colours, seeded by its name."""
    random = np.random.default_rng(int(digest(name), 16))
    pixels = random.integers(30, 226, (8, 8, 3), np.uint8)
    image = Image.fromarray(pixels).resize((SIZE, SIZE), Image.Resampling.BICUBIC)
    return image.convert("L").convert("RGB") if grey else image


def new_workspace(location):
    workspace = Workspace.create(location, "demo")
    start_inventory(workspace)
    return workspace


def add_people(workspace, collection, split, count, grey_count=0, role="either", prefix=None):
    """Stores one photo of each person, the first `grey_count` in grey, and returns the rows."""
    rows = []
    for number in range(count):
        subject = f"{collection}/{prefix or split}-{number}"
        source = f"{prefix or split}-{number}/{split}-{role}.png"
        image = png.encode(picture([collection, source], grey=number < grey_count))
        labels = {"subject": subject, "split": split, "role": role, "identified": True}
        origin = {"face_id": digest(collection, source), "collection": collection, "source": source}
        rows.append(origin | labels | {"image": image})
    files.replace(workspace.collection_file(collection), files.json_bytes(Prepare(master_size=SIZE).recorded()))
    files.replace(workspace.part("faces", digest([row["face_id"] for row in rows])), parquet_bytes(FACES, rows))
    return rows


def run_of(method, model="drawn", sha256="0" * 64, **recipe):
    """A run of an untrained model, whose morphs have the photos' view and size."""
    name = f"{method}-{digest(model, sha256, recipe)[:10]}"
    return Run(name, method, model, sha256, list(MASTER), SIZE, recipe, [], UNTRAINED)


def imported_run(method):
    return replace(run_of(method), model=IMPORTED)


def add_morphs(workspace, run, people, pair_set=None, pairs=None, split=None):
    """Stores a colourful morph of each pair: by default, of all pairs of the people."""
    pairs = pairs or list(itertools.combinations(people, 2))
    name = pair_set or f"{people[0]['collection']}-{people[0]['split']}"
    if name not in pair_sets(workspace):
        with pair_spool() as spool:
            spool.add((a["face_id"], b["face_id"], None) for a, b in pairs)
            extend(workspace, PairSet(name, people[0]["collection"]), spool, [], {})
    segment = pair_sets(workspace)[name].segments[0]
    faces = {face["face_id"]: face for face in people}
    run.store(workspace)
    for shard in Plan(run.name, name, segment.content, segment.count, 64).settle(workspace).shards():
        rows = []
        for morph_id, (a, b) in shard.planned(workspace).items():
            row = {"morph_id": morph_id, "run": run.name, "method": run.method, "pair_set": name, "view": run.view}
            row |= {"face_a": a, "face_b": b, "subject_a": faces[a]["subject"], "subject_b": faces[b]["subject"]}
            row |= {"split": split or faces[a]["split"], "blend": None if run.model == IMPORTED else 0.5}
            rows.append(row | {"image": png.encode(picture(morph_id))})
        morphs.commit(workspace, shard, rows, {}, is_retry=False)


def is_grey(image):
    pixels = np.asarray(image)
    return bool((pixels == pixels[..., :1]).all())


def manifest_of(folder):
    with (folder / "manifest.csv").open() as file:
        return list(csv.DictReader(file))


def in_this_process(workspace, make_worker, shards, *_):
    """Stands in for `run_shards`, as starting Ray costs far more than these tests' work."""
    with workspace.visibility_check():
        worker = make_worker()
        return [worker(shard, None) for shard in shards]
