"""A benchmark of the checks of who is who: python -m benchmarks.identities FRLL SYNTHETIC

It counts their false alarms on sound collections, and how many planted mistakes they name. Then it measures their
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
from raymorph.workspace.tables import CROPS, parquet_bytes, to_matrix
from raymorph.workspace.workspace import Workspace

FOLDERS = PRESETS["demo"].prepare
FRLL = replace(FOLDERS, layout="frll")
INTO_ORL = replace(FOLDERS, collection="orl")
INTO_FRLL = replace(FRLL, collection="frll")
ONE_SUBJECT_A_PHOTO = replace(FOLDERS, pattern=r"(?P<subject>\d+)\.jpg")
FOR_TRAINING = replace(FOLDERS, training_only=True)

WITHIN_A_PERSON = 0.3  # dlib's distance between two photos of a simulated subject
CROPS_PER_PART = 128


@dataclass(frozen=True)
class Mistake:
    """Photos that are added to a sound workspace, and the words that name what is wrong with them."""

    kind: str
    collection: str
    settings: Prepare
    photos: dict[str, Image.Image]
    """The photos by their paths in the collection's folder."""
    expected_phrases: tuple[str, ...]

    def is_named_by(self, alarm: str) -> bool:
        return all(phrase in alarm for phrase in self.expected_phrases)


class MistakeMaker:
    """Twenty mistakes, each about other people, who are drawn at random.

    They are meant for a workspace that has ORL's first five shots and FRLL's neutral photos.
    """

    def __init__(self, orl: Path, frll: Path, seed: int) -> None:
        self.orl = orl
        self.frll = frll
        generator = random.Random(seed)
        self.orl_people = generator.sample(sorted(folder.name for folder in orl.iterdir()), 20)
        self.frll_people = generator.sample(sorted(path.name[:3] for path in frll.glob("neutral_front/*.jpg")), 8)

    def mistakes(self) -> list[Mistake]:
        return [*self._mixed_subjects(), *self._strays(), *self._aliases(), *self._copies()]

    def _mixed_subjects(self) -> Iterator[Mistake]:
        for _ in range(3):
            subject = self.orl_people.pop()
            photos = self._later_orl_shots(self.orl_people.pop(), folder=subject)
            phrases = (f'"orl/{subject}"', "different people")
            yield Mistake("two people under one name", "orl", INTO_ORL, photos, phrases)

    def _strays(self) -> Iterator[Mistake]:
        kind = "a stray photo"
        for _ in range(3):
            subject = self.orl_people.pop()
            photos = self._later_orl_shots(self.orl_people.pop(), folder=subject, count=1)
            yield Mistake(kind, "orl", INTO_ORL, photos, (f'"orl/{subject}"', "another person"))
        for _ in range(2):
            subject = self.frll_people.pop()
            photos = {f"{subject}_08.png": self._frll_photo(self.frll_people.pop(), "08")}
            yield Mistake(kind, "frll", INTO_FRLL, photos, (f'"frll/{subject}"', "another person"))

    def _aliases(self) -> Iterator[Mistake]:
        kind = "one person under two names"
        for collection, settings in (("orl", INTO_ORL), ("orl", INTO_ORL), ("more", FOLDERS), ("more", FOR_TRAINING)):
            person = self.orl_people.pop()
            photos = self._later_orl_shots(person, folder="alias")
            yield Mistake(kind, collection, settings, photos, (f'"orl/{person}"', "look like one person"))
        for settings in (FOLDERS, FOR_TRAINING):
            person = self.frll_people.pop()
            photos = {"alias/1.png": self._frll_photo(person, "08")}
            yield Mistake(kind, "more", settings, photos, (f'"frll/{person}"', "like one person"))

    def _copies(self) -> Iterator[Mistake]:
        kind = "a copy"
        for scale, suffix, settings in (
            (1, "png", INTO_ORL),
            (1, "jpg", INTO_ORL),
            (0.7, "jpg", FOLDERS),
            (2, "webp", FOLDERS),
        ):
            person = self.orl_people.pop()
            original = Image.open(self.orl / person / "1.pgm")
            copy = original.resize((round(scale * original.width), round(scale * original.height)))
            photos = {f"{person}/copy.{suffix}": copy}
            yield Mistake(kind, "more", settings, photos, (f"the same picture as orl/{person}/1.pgm",))
        for side in (160, 600):
            person = self.frll_people.pop()
            photos = {"copy.jpg": self._frll_photo(person, "03").resize((side, side))}
            yield Mistake(kind, "more", FOR_TRAINING, photos, ("the same picture as frll/", f"{person}_03.jpg"))

    def _later_orl_shots(self, person: str, folder: str, count: int = 5) -> dict[str, Image.Image]:
        """A person's shots that the workspace lacks, by new paths in `folder`."""
        paths = [path for path in sorted((self.orl / person).iterdir()) if int(path.stem) > 5]
        return {f"{folder}/added-{path.stem}.png": Image.open(path) for path in paths[:count]}

    def _frll_photo(self, person: str, shot: str) -> Image.Image:
        return Image.open(next(self.frll.glob(f"*_front/{person}_{shot}.jpg")))


def collect_alarms(photos: Path, workspace: Path, settings: Prepare) -> list[str]:
    """Prepares a folder, and returns what the checks have against it: a refusal, or the rejects that they cause."""
    alarms = []
    try:
        prepare(photos, workspace, settings)
    except UserError as error:
        alarms.append(str(error))
    for reject in Workspace.create(workspace, "demo").rows("rejects"):
        if reject["reason"].startswith(("duplicate", "another person")):
            alarms.append(f"{reject['source']}: {reject['reason']}")
    return alarms


def count_named_mistakes(
    scratch: Path, orl: Path, frll: Path, synthetic: Path, seeds: Sequence[int]
) -> dict[str, object]:
    """Plants each mistake in its own copy of one workspace, which also holds the synthetic faces for training."""
    first_shots = scratch / "first-shots"
    shutil.copytree(orl, first_shots, ignore=shutil.ignore_patterns("[6-9].pgm", "10.pgm"))
    sound_workspace = scratch / "sound"
    prepare(first_shots, sound_workspace, INTO_ORL)
    prepare(frll / "neutral_front", sound_workspace, INTO_FRLL)
    prepare(synthetic, sound_workspace, FOR_TRAINING)

    mistakes = [mistake for seed in seeds for mistake in MistakeMaker(orl, frll, seed).mistakes()]
    missed = []
    for number, mistake in enumerate(mistakes):
        alarms = plant(mistake, sound_workspace, scratch / str(number))
        if not any(mistake.is_named_by(alarm) for alarm in alarms):
            missed.append(f"{mistake.kind}: {mistake.expected_phrases[0]}")
    return {"planted": len(mistakes), "named": len(mistakes) - len(missed), "missed": missed}


def plant(mistake: Mistake, sound_workspace: Path, scratch: Path) -> list[str]:
    """Adds a mistake's photos to a copy of a workspace, and returns the alarms that they raise."""
    folder = scratch / mistake.collection
    for name, photo in mistake.photos.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        photo.save(folder / name)
    workspace = shutil.copytree(sound_workspace, scratch / "ws")
    alarms = collect_alarms(folder, workspace, mistake.settings)
    shutil.rmtree(workspace)
    return alarms


def simulate_subjects(
    photos: Path, workspace_path: Path, real_workspace: Path, subjects: int, photos_each: int
) -> None:
    """Writes stand-ins for photos, and a workspace in which they are cropped already.

    Their embeddings are drawn from the normal distribution of those in `real_workspace`, which lends its crops too.
    """
    embeddings = to_matrix(pyarrow.dataset.dataset(real_workspace / "embeddings").to_table()["embedding"])
    images = pyarrow.dataset.dataset(real_workspace / "faces").head(1000, columns=["image"])["image"].to_pylist()
    thumbnails = [thumbnail(png.open_png(image)) for image in images]
    generator = np.random.default_rng(0)
    means = generator.multivariate_normal(embeddings.mean(0), np.cov(embeddings.T), subjects)
    dimension = embeddings.shape[1]
    spread = WITHIN_A_PERSON / np.sqrt(2 * dimension)

    workspace = Workspace.create(workspace_path, "demo")
    for numbers in chunks(range(subjects * photos_each), CROPS_PER_PART):
        rows = []
        for number in numbers:
            subject = number // photos_each
            path = photos / str(subject) / f"{number}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(str(number))
            embedding = (means[subject] + generator.normal(0, spread, dimension)).astype(np.float32)
            crop = {"image": b"", "thumbnail": thumbnails[number % len(thumbnails)], "pixels": 1}
            rows.append({"face_id": file_sha256(path)[:20], "embedding": embedding, **crop})
        part = workspace.part("staging", f"{staging_key(FOLDERS)}-{digest(numbers[0])}")
        put_once(part, parquet_bytes(CROPS, rows))


def time_checks(photos: Path, workspace: Path, photos_a_second: float) -> dict[str, object]:
    """Times `prepare` on photos that are cropped already, and compares that with cropping them.

    The command is timed whole, so reading the folder and storing the faces count against the checks too.
    """
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "raymorph", "prepare", photos, workspace], stdout=sys.stderr, check=True)
    seconds = time.perf_counter() - start
    face_count = pyarrow.dataset.dataset(workspace / "faces").count_rows()
    return {
        "faces": face_count,
        "seconds_without_cropping": seconds,
        "seconds_to_crop": face_count / photos_a_second,
        "added_share": seconds * photos_a_second / face_count,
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
        subjects: The number of simulated subjects.
        photos_each: The number of photos of each simulated subject.
        seeds: Each seed draws the people for twenty planted mistakes.
    """
    with tempfile.TemporaryDirectory(prefix="raymorph-") as folder:
        scratch = Path(folder)
        orl = scratch / "orl"
        write_orl(orl)
        synthetic_workspace = scratch / "synthetic-ws"
        with shared_cluster():
            for name, photos, settings in (("frll", frll, FRLL), ("orl", orl, FOLDERS)):
                alarms = collect_alarms(photos, scratch / f"{name}-ws", settings)
                print(json.dumps({"sound": name, "alarms": alarms}))

            start = time.perf_counter()
            alarms = collect_alarms(synthetic, synthetic_workspace, ONE_SUBJECT_A_PHOTO)
            seconds = time.perf_counter() - start
            rate = len(Workspace.open(synthetic_workspace).faces()) / seconds
            print(json.dumps({"sound": "synthetic", "alarms": alarms, "seconds": seconds, "photos_a_second": rate}))

            print(json.dumps(count_named_mistakes(scratch, orl, frll, synthetic, seeds)))

        simulated_photos = scratch / "many"
        simulated_workspace = scratch / "many-ws"
        simulate_subjects(simulated_photos, simulated_workspace, synthetic_workspace, subjects, photos_each)
        print(json.dumps(time_checks(simulated_photos, simulated_workspace, rate)))


if __name__ == "__main__":
    tyro.cli(main)
