"""What Ray and storage add to prepare, landmark morphs, evaluate and export: python -m benchmarks.stages

Each command runs as a user would run it, on a small job and a large one; the difference leaves out start-up. The same
computing runs bare just before and after the large job: from memory to memory, one single-threaded process a core.
"""

import io
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import tyro
from PIL import Image
from scipy.ndimage import map_coordinates

from benchmarks.watch import own_s3
from raymorph.compute.hardware import tune_process
from raymorph.faces.alignment import Aligner
from raymorph.faces.detection import HogDetector
from raymorph.faces.orl import write_orl
from raymorph.faces.outlines import Outlines
from raymorph.mad.exported import encoded
from raymorph.mad.framing import shared_framing
from raymorph.morphing.landmark import Landmark
from raymorph.morphing.method import Recipe
from raymorph.presets import PRESETS
from raymorph.recognition.catalog import find_system, find_systems
from raymorph.stages.embeddings.reading import Embedder, EmbeddingSpec, scorer
from raymorph.stages.prepare.crops import cropped
from raymorph.storage import png
from raymorph.views import MASTER

PRESET, BATCH, SECONDS = PRESETS["demo"], 16, 12
SMALL_PHOTOS, SMALL_MORPHS = 120, 64
BLENDS = (0.4, 0.45, 0.55, 0.6)  # of further runs to export, as one alone is too short to time
STAGES = ("prepare", "landmark", "evaluate", "export")


def _bent(photo: Image.Image, turn: int) -> Image.Image:
    """The photo under smooth waves of about a pixel, which no shift, zoom or turn undoes."""
    rows, columns = np.mgrid[: photo.height, : photo.width]
    phases = np.random.default_rng(turn).uniform(0, 2 * np.pi, 4)
    rows = rows + np.sin(columns / 5 + phases[0]) * np.sin(rows / 7 + phases[1])
    columns = columns + np.sin(rows / 5 + phases[2]) * np.sin(columns / 7 + phases[3])
    return Image.fromarray(map_coordinates(np.asarray(photo), [rows, columns], order=1, mode="nearest"))


def write_photos(orl: Path, folder: Path, count: int) -> None:
    """The sample faces, over and over. Each turn bends them another way, or prepare would reject them as copies."""
    sources = sorted(orl.glob("*/*.pgm"), key=lambda path: (int(path.stem), path.parent.name))
    for number in range(count):
        turn, source = number // len(sources), sources[number % len(sources)]
        photo = _bent(Image.open(source), turn)
        (folder / source.parent.name).mkdir(parents=True, exist_ok=True)
        photo.save(folder / source.parent.name / f"{source.stem}-{turn}.png")


def run(*arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "raymorph", *map(str, arguments)], stdout=sys.stderr, check=True)
    return time.perf_counter() - start


def commands(orl: Path, root: str, photos: int, morphs: int) -> Iterator[tuple[int, Callable[[], float]]]:
    """For each stage in turn, its number of images and a call for its seconds. The morphs are always of 120 photos."""
    timed, sources, workspace = orl.parent / f"{photos}-photos", orl.parent / f"{morphs}-sources", f"{root}/{morphs}"
    write_photos(orl, timed, photos)
    write_photos(orl, sources, SMALL_PHOTOS)
    run("prepare", sources, workspace, "--split", 0, 0, 1)
    run("pairs", workspace, "--choose", "random", "--count", morphs)
    landmark = partial(run, "generate", workspace, "--method", "landmark", "--splice", "none")
    yield photos, partial(run, "prepare", timed, f"{workspace}-prepared", "--split", 0, 0, 1)
    yield morphs, landmark
    yield morphs, partial(run, "evaluate", workspace)
    for blend in BLENDS:
        landmark("--blend", blend)
    yield morphs * (1 + len(BLENDS)), partial(run, "export", workspace, f"{workspace}-out")


@cache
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

    morphs, detector = {str(number): data for number, data in enumerate(morph())}, HogDetector()
    read = Embedder([EmbeddingSpec(system, medium) for system in find_systems(()) for medium in PRESET.evaluate.media])
    framing = shared_framing([], masters.shape[-1], None, PRESET.export.medium, 0)

    def evaluate() -> object:
        return read(morphs, MASTER, list(read.readings)), [detector.box(png.open_png(one)) for one in morphs.values()]

    def export() -> list[bytes]:
        return [
            encoded(framing(data, MASTER, key), PRESET.export, png.MORPH_NOTICE, {}) for key, data in morphs.items()
        ]

    return dict(zip(STAGES, (crop, morph, evaluate, export), strict=True))


def bare_rate(orl: Path, stage: str) -> float:
    """Items a second in this process."""
    tune_process()
    torch.set_num_threads(1)
    (batch := bare_batches(orl)[stage])()
    start, count = time.perf_counter(), 0
    while time.perf_counter() < start + SECONDS:
        batch()
        count += BATCH
    return count / (time.perf_counter() - start)


def main(photos: int = 4000, morphs: int = 6000, s3: bool = False) -> None:
    """Prints a line for each stage.

    Args:
        photos: Of the large job. The small one has 120.
        morphs: Of the large job, at most 7,000. The small one has 64.
        s3: Store on a SeaweedFS that shares the cores, not on the disk.
    """
    cores = len(os.sched_getaffinity(0))
    with (
        tempfile.TemporaryDirectory(prefix="raymorph-") as scratch,
        own_s3() if s3 else nullcontext() as server,
        ProcessPoolExecutor(cores, multiprocessing.get_context("spawn")) as pool,
    ):
        write_orl(orl := Path(scratch, "orl"))
        root = f"s3://{server.BUCKET}" if server else scratch
        small, large = (commands(orl, root, *job) for job in ((SMALL_PHOTOS, SMALL_MORPHS), (photos, morphs)))

        def bare(stage: str) -> float:
            with patch.dict(os.environ, OMP_NUM_THREADS="1"):  # As Ray sets it, or NumPy's threads fight over cores.
                return sum(pool.map(bare_rate, [orl] * cores, [stage] * cores))

        bare(STAGES[0])  # The processes start at different speeds.
        for stage, (few, small_job), (many, large_job) in zip(STAGES, small, large, strict=True):
            short, before, long, after = small_job(), bare(stage), large_job(), bare(stage)
            rate = (many - few) / (long - short)
            figures = {"per_second": rate, "bare": [before, after], "time_ratio": (before + after) / 2 / rate}
            print(json.dumps({"stage": stage, "seconds": [short, long]} | figures), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
