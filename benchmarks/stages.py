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
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import torch
import tyro
from PIL import Image
from scipy.ndimage import map_coordinates

from benchmarks.watch import temporary_s3
from raymorph.compute.hardware import tune_process
from raymorph.faces.alignment import Aligner
from raymorph.faces.detection import HogDetector
from raymorph.faces.orl import write_orl
from raymorph.faces.outlines import Outlines
from raymorph.mad.exported import encode_image
from raymorph.mad.framing import shared_framing
from raymorph.morphing.methods.landmark import LandmarkMorpher
from raymorph.presets import PRESETS
from raymorph.recognition.catalog import find_system, find_systems
from raymorph.stages.embeddings.reading import Embedder, EmbeddingSpec, load_for_scoring
from raymorph.stages.prepare.crops import crop_photos
from raymorph.storage import png
from raymorph.views import MASTER

PRESET = PRESETS["demo"]
STAGES = ("prepare", "landmark", "evaluate", "export")
BATCH = 16
BARE_SECONDS = 12
SMALL_JOB_PHOTOS = 120
SMALL_JOB_MORPHS = 64
FURTHER_BLENDS = (0.4, 0.45, 0.55, 0.6)
"""Each gives one more run to export, as one alone is too short to time."""


class TimedCommand(NamedTuple):
    image_count: int
    run: Callable[[], float]
    """Runs the command and returns its seconds."""


def _distort(photo: Image.Image, seed: int) -> Image.Image:
    """The photo under smooth waves of about a pixel, which no shift, zoom or turn undoes."""
    rows, columns = np.mgrid[: photo.height, : photo.width]
    phases = np.random.default_rng(seed).uniform(0, 2 * np.pi, 4)
    rows = rows + np.sin(columns / 5 + phases[0]) * np.sin(rows / 7 + phases[1])
    columns = columns + np.sin(rows / 5 + phases[2]) * np.sin(columns / 7 + phases[3])
    return Image.fromarray(map_coordinates(np.asarray(photo), [rows, columns], order=1, mode="nearest"))


def write_photos(orl: Path, folder: Path, count: int) -> None:
    """Writes the sample faces over and over. Each repeat is distorted anew, or prepare would reject it as a copy."""
    sources = sorted(orl.glob("*/*.pgm"), key=lambda path: (int(path.stem), path.parent.name))
    for number in range(count):
        repeat, index = divmod(number, len(sources))
        source = sources[index]
        subject_folder = folder / source.parent.name
        subject_folder.mkdir(parents=True, exist_ok=True)
        _distort(Image.open(source), seed=repeat).save(subject_folder / f"{source.stem}-{repeat}.png")


def run_command(*arguments: object) -> float:
    """Runs `raymorph ARGUMENTS` and returns its seconds."""
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "raymorph", *map(str, arguments)], stdout=sys.stderr, check=True)
    return time.perf_counter() - start


def job_commands(orl: Path, root: str, photos: int, morphs: int) -> Iterator[TimedCommand]:
    """The command to time for each of `STAGES`. Each must be run before the next is taken.

    What a command needs is made, untimed, just before it is yielded. The morphs are always of 120 photos.
    """
    photos_to_prepare = orl.parent / f"{photos}-photos"
    photos_to_morph = orl.parent / f"{morphs}-sources"
    workspace = f"{root}/{morphs}"
    all_for_testing = ("--split", 0, 0, 1)
    write_photos(orl, photos_to_prepare, photos)
    write_photos(orl, photos_to_morph, SMALL_JOB_PHOTOS)
    run_command("prepare", photos_to_morph, workspace, *all_for_testing)
    run_command("pairs", workspace, "--choose", "random", "--count", morphs)

    prepare = partial(run_command, "prepare", photos_to_prepare, f"{workspace}-prepared", *all_for_testing)
    generate = partial(run_command, "generate", workspace, "--method", "landmark", "--splice", "none")
    yield TimedCommand(photos, prepare)
    yield TimedCommand(morphs, generate)
    yield TimedCommand(morphs, partial(run_command, "evaluate", workspace))
    for blend in FURTHER_BLENDS:
        generate("--blend", blend)
    exported_count = morphs * (1 + len(FURTHER_BLENDS))
    yield TimedCommand(exported_count, partial(run_command, "export", workspace, f"{workspace}-out"))


def _open_photo(data: bytes) -> Image.Image:
    return Image.open(io.BytesIO(data)).convert("RGB")


@cache
def bare_batches(orl: Path) -> dict[str, Callable[[], object]]:
    """For each stage, a function that computes one batch from memory to memory."""
    folder = Path(tempfile.mkdtemp(dir=orl.parent))
    write_photos(orl, folder, BATCH)
    photo_openers = [partial(_open_photo, path.read_bytes()) for path in folder.glob("*/*")]
    aligner = Aligner.from_settings(PRESET.prepare.recorded()).load()
    crop = partial(crop_photos, photo_openers, aligner, load_for_scoring(find_system("dlib")))

    masters = png.decode(row["image"] for row in crop())
    morpher = LandmarkMorpher(Outlines())
    faces = morpher.invert_with_photos(masters)

    def morph() -> list[bytes]:
        partners = faces[torch.arange(BATCH).roll(1)]
        return [png.encode_morph(image) for image in morpher.morph(faces, partners)]

    morph_files = {str(number): data for number, data in enumerate(morph())}
    detector = HogDetector()
    specs = [EmbeddingSpec(system, medium) for system in find_systems(()) for medium in PRESET.evaluate.media]
    embedder = Embedder(specs)

    def evaluate() -> object:
        embeddings = embedder(morph_files, MASTER, list(embedder.specs))
        boxes = [detector.box(png.open_png(data)) for data in morph_files.values()]
        return embeddings, boxes

    framing = shared_framing([], masters.shape[-1], None, PRESET.export.medium, 0)

    def export() -> list[bytes]:
        images = (framing(data, MASTER, key) for key, data in morph_files.items())
        return [encode_image(image, PRESET.export, png.MORPH_NOTICE, {}) for image in images]

    return dict(zip(STAGES, (crop, morph, evaluate, export), strict=True))


def bare_rate(orl: Path, stage: str) -> float:
    """The images a second that this process computes for a stage, on one thread."""
    tune_process()
    torch.set_num_threads(1)
    compute_batch = bare_batches(orl)[stage]
    compute_batch()  # to warm up
    start = time.perf_counter()
    image_count = 0
    while time.perf_counter() < start + BARE_SECONDS:
        compute_batch()
        image_count += BATCH
    return image_count / (time.perf_counter() - start)


def measure_stage(
    small: TimedCommand, large: TimedCommand, measure_bare_rate: Callable[[], float]
) -> dict[str, object]:
    """A stage's rate without its start-up, beside the bare rate just before and after the large job."""
    small_seconds = small.run()
    bare_before = measure_bare_rate()
    large_seconds = large.run()
    bare_after = measure_bare_rate()
    rate = (large.image_count - small.image_count) / (large_seconds - small_seconds)
    return {
        "seconds": [small_seconds, large_seconds],
        "per_second": rate,
        "bare": [bare_before, bare_after],
        "time_ratio": (bare_before + bare_after) / 2 / rate,
    }


def main(photos: int = 4000, morphs: int = 6000, s3: bool = False) -> None:
    """Prints a line of JSON for each stage.

    Args:
        photos: The number of photos in the large job. The small one has 120.
        morphs: The number of morphs in the large job, at most 7,000. The small one has 64.
        s3: Store on a SeaweedFS that shares the cores, not on the disk.
    """
    cores = len(os.sched_getaffinity(0))
    with (
        tempfile.TemporaryDirectory(prefix="raymorph-") as scratch,
        temporary_s3() if s3 else nullcontext() as server,
        ProcessPoolExecutor(cores, multiprocessing.get_context("spawn")) as pool,
    ):
        orl = Path(scratch, "orl")
        write_orl(orl)
        root = f"s3://{server.BUCKET}" if server else scratch
        small_job = job_commands(orl, root, SMALL_JOB_PHOTOS, SMALL_JOB_MORPHS)
        large_job = job_commands(orl, root, photos, morphs)

        def bare_rate_on_all_cores(stage: str) -> float:
            with patch.dict(os.environ, OMP_NUM_THREADS="1"):  # As Ray sets it, or NumPy's threads fight over cores.
                return sum(pool.map(bare_rate, [orl] * cores, [stage] * cores))

        bare_rate_on_all_cores(STAGES[0])  # A round to discard, as the processes start at different speeds.
        for stage, small, large in zip(STAGES, small_job, large_job, strict=True):
            figures = measure_stage(small, large, partial(bare_rate_on_all_cores, stage))
            print(json.dumps({"stage": stage} | figures), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
