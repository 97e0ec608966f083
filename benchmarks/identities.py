"""The checks of who is who: python -m benchmarks.identities FRLL SYNTHETIC

It counts their false alarms on sound collections and the planted mistakes that they name. Then it measures their
time and memory on many simulated subjects.
"""

import json
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow.dataset
import tyro
from PIL import Image

from raymorph.errors import UserError
from raymorph.faces.copies import thumbnail
from raymorph.faces.orl import write_orl
from raymorph.presets import PRESETS
from raymorph.settings import Prepare
from raymorph.stages.cluster import shared_cluster
from raymorph.stages.cluster.shards import chunks
from raymorph.stages.prepare import prepare
from raymorph.stages.prepare.crops import staging_key
from raymorph.storage import png
from raymorph.storage.files import put_once
from raymorph.storage.hashing import digest, file_sha256
from raymorph.workspace.tables import CROPS, matrix, parquet_bytes
from raymorph.workspace.workspace import Workspace

FOLDERS = PRESETS["demo"].prepare
FRLL = replace(FOLDERS, layout="frll")
ONE_SUBJECT_A_PHOTO = replace(FOLDERS, pattern=r"(?P<subject>\d+)\.jpg")
FOR_TRAINING = replace(FOLDERS, training_only=True)
WITHIN_A_PERSON = 0.3  # dlib's distance between two photos of a simulated subject


@dataclass(frozen=True)
class Mistake:
    """Photos that are added to a sound workspace, and the words that name what is wrong with them."""

    kind: str
    collection: str
    settings: Prepare
    photos: dict[str, Image.Image]
    expected: tuple[str, ...]


def alarms(photos: Path, workspace: Path, settings: Prepare) -> list[str]:
    """What the checks have against a folder: a refusal, or the rejects that they cause."""
    try:
        prepare(photos, workspace, settings)
        found = []
    except UserError as error:
        found = [str(error)]
    rejects = Workspace.create(workspace, "demo").rows("rejects")
    caused = (row for row in rejects if row["reason"].startswith(("duplicate", "another person")))
    return found + [f"{row['source']}: {row['reason']}" for row in caused]


def mistakes(orl: Path, frll: Path, seed: int) -> Iterator[Mistake]:
    """Twenty, of people drawn at random. The workspace has ORL's first five shots and FRLL's neutral photos."""
    draw = random.Random(seed)
    orl_people = draw.sample(sorted(folder.name for folder in orl.iterdir()), 20)
    frll_people = draw.sample(sorted(path.name[:3] for path in frll.glob("neutral_front/*.jpg")), 8)
    in_orl, in_frll = replace(FOLDERS, collection="orl"), replace(FRLL, collection="frll")

    def later_shots(person: str, folder: str, count: int = 5) -> dict[str, Image.Image]:
        paths = [path for path in sorted((orl / person).iterdir()) if int(path.stem) > 5][:count]
        return {f"{folder}/added-{path.stem}.png": Image.open(path) for path in paths}

    def frll_photo(person: str, shot: str) -> Image.Image:
        return Image.open(next(frll.glob(f"*_front/{person}_{shot}.jpg")))

    for _ in range(3):
        host, guest = orl_people.pop(), orl_people.pop()
        expected = f'"orl/{host}"', "different people"
        yield Mistake("two people under one name", "orl", in_orl, later_shots(guest, host), expected)
    for _ in range(3):
        host, guest = orl_people.pop(), orl_people.pop()
        yield Mistake("a stray photo", "orl", in_orl, later_shots(guest, host, 1), (f'"orl/{host}"', "another person"))
    for _ in range(2):
        host, guest = frll_people.pop(), frll_people.pop()
        photos = {f"{host}_08.png": frll_photo(guest, "08")}
        yield Mistake("a stray photo", "frll", in_frll, photos, (f'"frll/{host}"', "another person"))
    for collection, settings in (("orl", in_orl), ("orl", in_orl), ("more", FOLDERS), ("more", FOR_TRAINING)):
        person = orl_people.pop()
        expected = f'"orl/{person}"', "look like one person"
        yield Mistake("one person under two names", collection, settings, later_shots(person, "alias"), expected)
    for settings in (FOLDERS, FOR_TRAINING):
        person = frll_people.pop()
        photos = {"alias/1.png": frll_photo(person, "08")}
        yield Mistake("one person under two names", "more", settings, photos, (f'"frll/{person}"', "like one person"))
    for scale, suffix, settings in (
        (1, "png", in_orl),
        (1, "jpg", in_orl),
        (0.7, "jpg", FOLDERS),
        (2, "webp", FOLDERS),
    ):
        person = orl_people.pop()
        photo = Image.open(orl / person / "1.pgm")
        photos = {f"{person}/copy.{suffix}": photo.resize((round(scale * photo.width), round(scale * photo.height)))}
        yield Mistake("a copy", "more", settings, photos, (f"the same picture as orl/{person}/1.pgm",))
    for side in (160, 600):
        person = frll_people.pop()
        photos = {"copy.jpg": frll_photo(person, "03").resize((side, side))}
        yield Mistake("a copy", "more", FOR_TRAINING, photos, ("the same picture as frll/", f"{person}_03.jpg"))


def planted(scratch: Path, orl: Path, frll: Path, synthetic: Path, seeds: Sequence[int]) -> dict[str, object]:
    """Each mistake is added to its own copy of one workspace, which also holds the synthetic faces for training."""
    sound, first_shots = scratch / "sound", scratch / "first-shots"
    shutil.copytree(orl, first_shots, ignore=shutil.ignore_patterns("[6-9].pgm", "10.pgm"))
    prepare(first_shots, sound, replace(FOLDERS, collection="orl"))
    prepare(frll / "neutral_front", sound, replace(FRLL, collection="frll"))
    prepare(synthetic, sound, FOR_TRAINING)
    missed = []
    every_mistake = [mistake for seed in seeds for mistake in mistakes(orl, frll, seed)]
    for number, mistake in enumerate(every_mistake):
        folder = scratch / str(number) / mistake.collection
        for name, photo in mistake.photos.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            photo.save(folder / name)
        workspace = shutil.copytree(sound, scratch / str(number) / "ws")
        if not any(
            all(words in alarm for words in mistake.expected) for alarm in alarms(folder, workspace, mistake.settings)
        ):
            missed.append(f"{mistake.kind}: {mistake.expected[0]}")
        shutil.rmtree(workspace)
    return {"planted": len(every_mistake), "named": len(every_mistake) - len(missed), "missed": missed}


def stage_simulated(scratch: Path, real: Path, subjects: int, photos_each: int) -> tuple[Path, Path]:
    """Stand-ins for photos, and a workspace in which they are cropped already.

    Their embeddings are drawn from the normal distribution of those in the workspace `real`, which lends its crops too.
    """
    embeddings = matrix(pyarrow.dataset.dataset(real / "embeddings").to_table()["embedding"])
    images = pyarrow.dataset.dataset(real / "faces").head(1000, columns=["image"])["image"].to_pylist()
    thumbnails = [thumbnail(png.open_png(image)) for image in images]
    draw = np.random.default_rng(0)
    people = draw.multivariate_normal(embeddings.mean(0), np.cov(embeddings.T), subjects)
    noise = WITHIN_A_PERSON / np.sqrt(2 * embeddings.shape[1])
    photos, workspace = scratch / "many", Workspace.create(scratch / "many-ws", "demo")
    for numbers in chunks(range(subjects * photos_each), 128):
        rows = []
        for number in numbers:
            path = photos / str(number // photos_each) / f"{number}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(str(number))
            embedding = (people[number // photos_each] + draw.normal(0, noise, people.shape[1])).astype(np.float32)
            crop = {"image": b"", "thumbnail": thumbnails[number % len(thumbnails)], "pixels": 1}
            rows.append({"face_id": file_sha256(path)[:20], "embedding": embedding, **crop})
        part = workspace.part("staging", f"{staging_key(FOLDERS)}-{digest(numbers[0])}")
        put_once(part, parquet_bytes(CROPS, rows))
    return photos, scratch / "many-ws"


def at_scale(photos: Path, workspace: Path, photos_a_second: float) -> dict[str, object]:
    """The command is timed whole, so reading the folder and storing the faces count against the checks too."""
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "raymorph", "prepare", photos, workspace], stdout=sys.stderr, check=True)
    seconds = time.perf_counter() - start
    count = pyarrow.dataset.dataset(workspace / "faces").count_rows()
    return {
        "faces": count,
        "seconds_without_cropping": seconds,
        "seconds_to_crop": count / photos_a_second,
        "added_share": seconds * photos_a_second / count,
        "peak_gb": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6,
    }


def main(
    frll: tyro.conf.Positional[Path],
    synthetic: tyro.conf.Positional[Path],
    subjects: int = 100_000,
    photos_each: int = 2,
    seeds: tuple[int, ...] = (0, 1),
) -> None:
    """Prints a line for each measurement.

    Args:
        frll: The folder with neutral_front and smiling_front.
        synthetic: A folder of photos of different people, named by number.
        subjects: How many are simulated.
        photos_each: Of a simulated subject.
        seeds: Each draws the people of twenty planted mistakes.
    """
    with tempfile.TemporaryDirectory(prefix="raymorph-") as folder:
        scratch = Path(folder)
        write_orl(orl := scratch / "orl")
        with shared_cluster():
            for name, photos, settings in (("frll", frll, FRLL), ("orl", orl, FOLDERS)):
                print(json.dumps({"sound": name, "alarms": alarms(photos, scratch / f"{name}-ws", settings)}))
            start = time.perf_counter()
            found = alarms(synthetic, scratch / "synthetic-ws", ONE_SUBJECT_A_PHOTO)
            seconds = time.perf_counter() - start
            rate = len(Workspace.open(scratch / "synthetic-ws").faces()) / seconds
            print(json.dumps({"sound": "synthetic", "alarms": found, "seconds": seconds, "photos_a_second": rate}))
            print(json.dumps(planted(scratch, orl, frll, synthetic, seeds)))
        print(json.dumps(at_scale(*stage_simulated(scratch, scratch / "synthetic-ws", subjects, photos_each), rate)))


if __name__ == "__main__":
    tyro.cli(main)
