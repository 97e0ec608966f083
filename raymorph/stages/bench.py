"""bench: generate's speed against the paper's procedure, and whether the quality is equal."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from raymorph.compute.hardware import best_device, device_name, now, resolve_precision, tune_process
from raymorph.errors import UserError
from raymorph.faces.detection import HogDetector
from raymorph.faces.labels import Face
from raymorph.morphing.benchmark import (
    SIDE,
    Pairs,
    Timing,
    copies,
    matmul_share,
    paired,
    targets,
    time_method,
    time_morphs,
    time_paper,
)
from raymorph.morphing.method import Recipe
from raymorph.morphing.methods import recorded
from raymorph.morphing.settings import Generate
from raymorph.morphing.two_phase import TwoPhase
from raymorph.recognition.catalog import find_system, installed_names
from raymorph.recognition.system import System, similarity
from raymorph.settings import Bench
from raymorph.stages.generate.setup import set_up
from raymorph.stages.progress import progress_bar
from raymorph.storage import png
from raymorph.storage.paths import Location
from raymorph.validation import check_settings
from raymorph.views import MASTER
from raymorph.workspace.workspace import Workspace

MOST_LOSS_RATIO = 1.02
MOST_DETECTION_DROP = 0.02
MOST_SIMILARITY_DROP = 0.01
CURVE = (0, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1, 3 / 2)  # shares of the default passes


@dataclass(frozen=True)
class Quality:
    loss: float
    """Mean squared distance to the worst-case embedding (eq. 15)."""
    face_found: float
    black_box: dict[str, float]
    """For each system outside the optimisation: mean score against the less similar source photo."""


@dataclass(frozen=True)
class Point:
    morph_passes: int
    speedup: float
    equal_quality: bool
    quality: Quality


@dataclass(frozen=True)
class Benchmark:
    speedup: float
    loss_ratio: float
    morphs_per_second: float
    baseline_morphs_per_second: float
    speedup_faces_used_once: float
    equal_quality: bool
    quality: Quality
    baseline_quality: Quality
    baseline_pairs: int
    hardware: str
    precision: str
    matmul_share: float
    setup_seconds: float
    """What a worker spends once, on loading the networks and on whitening. It is in neither rate."""
    curve: list[Point]

    def __str__(self) -> str:
        ours, paper = self.quality, self.baseline_quality
        header = ["--morph-passes", "speed", "distance", "faces", *ours.black_box, "equal quality"]
        rows = [
            [str(label), f"{speedup:.1f}×", f"{own.loss:.4f}", f"{own.face_found:.0%}"]
            + [f"{score:.3f}" for score in own.black_box.values()]
            + ["yes" if equal else "no"]
            for label, speedup, equal, own in [
                ("the paper's", 1, True, paper),
                *((point.morph_passes, point.speedup, point.equal_quality, point.quality) for point in self.curve),
            ]
        ]
        verdict = "at equal quality" if self.equal_quality else "but NOT at equal quality"
        unchecked = "" if ours.black_box else " No FR system outside the optimisation is installed to confirm it."
        return "\n".join(
            [
                *("".join(f"{cell:>15}" for cell in row) for row in (header, *rows)),
                f"On {self.hardware} the default makes {self.morphs_per_second:.3g} morphs a second, at "
                f"{self.matmul_share:.0%} of their {self.precision} matrix-multiply rate, after "
                f"{self.setup_seconds:.0f} s of set-up. The paper's procedure makes "
                f"{self.baseline_morphs_per_second:.3g}.",
                f"{self.speedup:.1f}× the paper's procedure ({self.speedup_faces_used_once:.1f}× with each face used "
                f"once) {verdict}: loss ratio {self.loss_ratio:.3f} on {self.baseline_pairs} pairs.{unchecked} "
                "Nothing was written.",
            ]
        )


def bench(location: Location, settings: Bench | None = None) -> Benchmark:
    workspace = Workspace.open(location)
    preset = workspace.settings
    settings = check_settings(settings or preset.bench)
    device, count, systems = best_device(), settings.baseline_pairs, settings.systems or preset.generate.systems
    precision: Any = resolve_precision(preset.generate.precision, device)
    wanted = replace(preset.generate, model=settings.model, systems=systems, precision=precision)
    setup, run = set_up(workspace, wanted)
    found = [find_system(name) for name in installed_names()]
    outside = {system.name: system.load().to(device) for system in found if not system.is_among(run.systems)}
    masters = png.decode(workspace.images(_faces(workspace.faces()))).to(device)
    tune_process()

    as_written = Generate(optimiser="paper", pixel_weight=wanted.pixel_weight)
    masters = masters.repeat(copies(batch := setup.batch_here()), 1, 1, 1)
    start, pairs = now(device), paired(len(masters))
    fast, setup_seconds = setup.method(), now(device) - start
    paper = replace(setup, recipe=Recipe(**recorded(as_written))).method()
    assert isinstance(fast, TwoPhase) and isinstance(paper, TwoPhase)
    fast.warm_up(masters[:batch])
    paper.with_passes(2).warm_up(masters[:1])
    with progress_bar("raymorph", len(pairs), "morph") as bar:
        ours, faces = time_method(fast, masters, pairs, batch, bar.update)
    with progress_bar("The paper's procedure", count, "morph") as bar:
        baseline = time_paper(paper, masters, pairs[:count], bar.update)

    judged = _judge(masters[: 2 * SIDE], pairs[:count], paper, outside)
    quality, reference = judged(ours), judged(baseline)

    def point(passes: int) -> Point:
        timed, own, method = ours, quality, fast.spending(fast.recipe.face_passes, passes)
        if passes != fast.recipe.morph_passes:
            some = pairs[: batch * math.ceil(count / batch)]
            if device.type == "cuda":
                time_morphs(method, faces, some[:batch], batch)  # to record its graph
            morphs, seconds = time_morphs(method, faces, some, batch)
            timed = Timing(morphs, ours.face_seconds, seconds)
            own = judged(timed)
        return Point(passes, timed.speedup(baseline), is_equal(own, reference), own)

    return Benchmark(
        speedup=ours.speedup(baseline),
        loss_ratio=quality.loss / reference.loss,
        morphs_per_second=ours.rate(SIDE),
        baseline_morphs_per_second=baseline.rate(1),
        speedup_faces_used_once=ours.speedup(baseline, 1),
        equal_quality=is_equal(quality, reference),
        quality=quality,
        baseline_quality=reference,
        baseline_pairs=count,
        hardware=device_name(device),
        precision=fast.recipe.precision,
        matmul_share=matmul_share(fast, ours, masters),
        setup_seconds=setup_seconds,
        curve=[point(passes) for passes in sorted({round(share * fast.recipe.morph_passes) for share in CURVE})],
    )


def is_equal(ours: Quality, paper: Quality) -> bool:
    return (
        ours.loss <= MOST_LOSS_RATIO * paper.loss
        and ours.face_found >= paper.face_found - MOST_DETECTION_DROP
        and all(ours.black_box[name] >= score - MOST_SIMILARITY_DROP for name, score in paper.black_box.items())
    )


def _faces(faces: Sequence[Face]) -> list[Face]:
    """Two groups of source photos with no subject in common, from the test split if it has two subjects."""
    sources = [face for face in faces if face.is_source]
    for pool in ([face for face in sources if face.split == "test"], sources):
        subjects: dict[str, list[Face]] = {}
        for face in pool:
            subjects.setdefault(face.subject, []).append(face)
        if len(subjects) > 1:
            halves = (list(subjects.values())[start::2] for start in (0, 1))
            in_turn = ([face for turn in itertools.zip_longest(*half) for face in turn if face] for half in halves)
            return [face for group in in_turn for face in itertools.islice(itertools.cycle(group), SIDE)]
    raise UserError("the benchmark needs source photos of two subjects; prepare some")


def _judge(masters: Tensor, pairs: Pairs, plain: TwoPhase, outside: dict[str, System]) -> Callable[[Timing], Quality]:
    """Of the morphs of these pairs, from their 8-bit images, with the plain float32 networks."""
    detector, worst_cases = HogDetector(), targets(plain, masters, pairs)
    sources = {name: system(masters, MASTER)[torch.tensor(pairs).T] for name, system in outside.items()}

    def judged(timed: Timing) -> Quality:
        morphs = timed.morphs[: len(pairs)]
        images = png.decode(morphs).to(masters.device)
        black_box = {
            name: similarity(system(images, plain.view), sources[name], system.comparator).amin(0).mean().item()
            for name, system in outside.items()
        }
        found = sum(detector.box(png.open_png(morph)) is not None for morph in morphs)
        return Quality(plain.loss(images, worst_cases).mean().item(), found / len(morphs), black_box)

    return judged
