"""What Ray and storage add to prepare, landmark morphs, evaluate and export: python -m benchmarks.stages

Each command runs as a user would run it, on a small job and a large one; the difference leaves out start-up. The same
computing then runs bare, from memory to memory, with one single-threaded process on each core.
"""

import io
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
import tyro
from PIL import Image

from benchmarks.watch import own_s3
from raymorph import png
from raymorph.faces.alignment import Aligner
from raymorph.faces.detection import Hog
from raymorph.faces.orl import write_orl
from raymorph.faces.outlines import Outlines
from raymorph.hardware import tune_process
from raymorph.mad.exported import encoded
from raymorph.mad.framing import shared_framing
from raymorph.morphing.landmark import Landmark
from raymorph.morphing.method import Recipe
from raymorph.presets import PRESETS
from raymorph.recognition.catalog import find_system, find_systems
from raymorph.stages.crops import cropped
from raymorph.stages.reading import Reader, Reading, scorer
from raymorph.views import MASTER

PRESET, BATCH, SECONDS = PRESETS["demo"], 16, 12
STAGES = ("prepare", "landmark", "evaluate", "export")


def write_photos(orl: Path, folder: Path, count: int) -> None:
    """The sample faces, over and over, each time with another first pixel."""
    sources = sorted(orl.glob("*/*.pgm"), key=lambda path: (int(path.stem), path.parent.name))
    for number in range(count):
        turn, source = number // len(sources), sources[number % len(sources)]
        (photo := Image.open(source)).putpixel((0, 0), turn)
        (folder / source.parent.name).mkdir(parents=True, exist_ok=True)
        photo.save(folder / source.parent.name / f"{source.stem}-{turn}.png")


def commands(orl: Path, scratch: Path, root: str, photos: int, morphs: int) -> dict[str, float]:
    """Each stage's seconds. The morphs are always those of a workspace of 120 photos."""

    def run(*arguments: object) -> float:
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "raymorph", *map(str, arguments)], stdout=sys.stderr, check=True)
        return time.perf_counter() - start

    seconds, workspace = dict[str, float](), f"{root}/{morphs}-morphs"
    for count, target in {photos: f"{root}/{photos}-photos", 120: workspace}.items():
        write_photos(orl, folder := scratch / f"photos-{morphs}-{count}", count)
        seconds.setdefault("prepare", run("prepare", folder, target, "--split", 0, 0, 1))
    run("pairs", workspace, "--choose", "random", "--count", morphs)
    seconds["landmark"] = run("generate", workspace, "--method", "landmark", "--splice", "none")
    seconds["evaluate"] = run("evaluate", workspace)
    exports = [run("export", workspace, f"{workspace}-out-{turn}") for turn in range(3)]  # One is too short to time.
    return seconds | {"export": statistics.median(exports)}


def bare_batches(orl: Path) -> dict[str, Callable[[], object]]:
    """For each stage, the computing of one batch."""
    write_photos(orl, folder := Path(tempfile.mkdtemp(dir=orl.parent)), BATCH)
    files = [path.read_bytes() for path in folder.glob("*/*")]
    photos = [lambda data=data: Image.open(io.BytesIO(data)).convert("RGB") for data in files]
    crop = partial(cropped, photos, Aligner.of(PRESET.prepare.recorded()).load(), scorer(find_system("dlib")))
    masters, method = png.decode(row["image"] for row in crop()), Landmark(Recipe(), Outlines())
    faces = replace(method.invert(masters), masters=masters)

    def morph() -> list[bytes]:
        return [png.encode_morph(image) for image in method.morph(faces, faces[torch.arange(BATCH).roll(1)])]

    morphs, detector = {str(number): data for number, data in enumerate(morph())}, Hog()
    read = Reader([Reading(system, medium) for system in find_systems(()) for medium in PRESET.evaluate.media])
    framing = shared_framing([], masters.shape[-1], None, PRESET.export.medium, 0)

    def evaluate() -> object:
        return read(morphs, MASTER, list(read.readings)), [detector.box(png.open_png(one)) for one in morphs.values()]

    def export() -> list[bytes]:
        return [
            encoded(framing(data, MASTER, key), PRESET.export, png.MORPH_NOTICE, {}) for key, data in morphs.items()
        ]

    return dict(zip(STAGES, (crop, morph, evaluate, export), strict=True))


def bare_rates(orl: Path) -> dict[str, float]:
    """Items a second in this process."""
    tune_process()
    torch.set_num_threads(1)
    rates = {}
    for stage, batch in bare_batches(orl).items():
        batch()
        start, count = time.perf_counter(), 0
        while time.perf_counter() < start + SECONDS:
            batch()
            count += BATCH
        rates[stage] = count / (time.perf_counter() - start)
    return rates


def main(photos: int = 4000, morphs: int = 6000, s3: bool = False) -> None:
    """Prints a line for each stage.

    Args:
        photos: Of the large job. The small one has 120.
        morphs: Of the large job, at most 7,000. The small one has 64.
        s3: Store on a SeaweedFS that shares the cores, not on the disk.
    """
    cores = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory(prefix="raymorph-") as scratch, own_s3() if s3 else nullcontext() as server:
        write_orl(orl := Path(scratch, "orl"))
        root = f"s3://{server.BUCKET}" if server else scratch
        small, large = (commands(orl, Path(scratch), root, *job) for job in ((120, 64), (photos, morphs)))
        os.environ["OMP_NUM_THREADS"] = "1"  # As Ray sets it. NumPy's own threads would fight over the cores.
        with ProcessPoolExecutor(cores, multiprocessing.get_context("spawn")) as pool:
            rates = list(pool.map(bare_rates, [orl] * cores))
    for stage in STAGES:
        bare = sum(own[stage] for own in rates)
        staged = (photos - 120 if stage == "prepare" else morphs - 64) / (large[stage] - small[stage])
        times = {"small_job_seconds": small[stage], "large_job_seconds": large[stage]}
        print(json.dumps({"stage": stage, "per_second": staged, "bare": bare, "time_ratio": bare / staged} | times))


if __name__ == "__main__":
    tyro.cli(main)
