"""bench: the speed of `generate` against the paper's procedure, and whether the quality is equal."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from raymorph.compute.hardware import best_device, device_name, now, resolve_precision, tune_process
from raymorph.errors import UserError
from raymorph.faces.labels import Face
from raymorph.morphing import benchmark
from raymorph.morphing.benchmark import GROUP_SIZE, Pairs, Timing
from raymorph.morphing.choice import chosen_methods
from raymorph.morphing.morpher import InvertedFaces
from raymorph.morphing.settings import Generate
from raymorph.morphing.two_phase import TwoPhase
from raymorph.recognition.catalog import find_system, installed_names
from raymorph.recognition.system import System
from raymorph.settings import Bench
from raymorph.stages.bench.quality import QualityJudge, is_equal
from raymorph.stages.bench.result import Benchmark, CurvePoint
from raymorph.stages.generate.naming import set_up
from raymorph.stages.generate.setup import MethodSetup
from raymorph.stages.progress import progress_bar
from raymorph.storage import png
from raymorph.storage.paths import Location
from raymorph.validation import check_settings
from raymorph.workspace.runs import Run
from raymorph.workspace.workspace import Workspace

CURVE_SHARES = (0, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1, 3 / 2)
"""The numbers of passes at which speed and quality are measured, as shares of the default."""


def bench(location: Location, settings: Bench | None = None) -> Benchmark:
    """Times both sides in this process, with the same model, faces and threads. It stores nothing."""
    workspace = Workspace.open(location)
    settings = check_settings(settings or workspace.settings.bench)
    device = best_device()
    generate_settings = _generate_settings(workspace, settings)
    ((setup, run),) = set_up(workspace, generate_settings)
    black_boxes = _black_boxes(run)
    batch = setup.batch_here()
    distinct_masters = png.decode(workspace.images(_two_groups(workspace.faces()))).to(device)
    masters = distinct_masters.repeat(benchmark.copies_needed(batch), 1, 1, 1)
    pairs = benchmark.pairs_for(len(masters))
    baseline_pairs = pairs[: settings.baseline_pairs]
    tune_process()

    start = now(device)
    fast = setup.morpher()
    setup_seconds = now(device) - start
    paper = _papers_morpher(setup, generate_settings)
    assert isinstance(fast, TwoPhase)
    fast.warm_up(masters[:batch])
    paper.with_at_most(2).warm_up(masters[:1])
    with progress_bar("raymorph", len(pairs), "morph") as bar:
        ours, faces = benchmark.time_both_phases(fast, masters, pairs, batch, bar.update)
    with progress_bar("The paper's procedure", len(baseline_pairs), "morph") as bar:
        baseline = benchmark.time_paper(paper, masters, baseline_pairs, bar.update)

    judge = QualityJudge(distinct_masters, baseline_pairs, paper, black_boxes)
    quality = judge(ours)
    baseline_quality = judge(baseline)
    curve = []
    curve_pairs = pairs[: batch * math.ceil(len(baseline_pairs) / batch)]
    for passes in sorted({round(share * fast.search.morph_passes) for share in CURVE_SHARES}):
        timing = ours
        if passes != fast.search.morph_passes:
            morphs, morph_seconds = _time_with_passes(fast, passes, faces, curve_pairs, batch)
            timing = Timing(morphs, ours.face_seconds, morph_seconds)
        its_quality = judge(timing)
        curve.append(CurvePoint(passes, timing.speedup(baseline), is_equal(its_quality, baseline_quality), its_quality))

    return Benchmark(
        speedup=ours.speedup(baseline),
        loss_ratio=quality.loss / baseline_quality.loss,
        morphs_per_second=ours.rate(GROUP_SIZE),
        baseline_morphs_per_second=baseline.rate(1),
        speedup_faces_used_once=ours.speedup(baseline, 1),
        equal_quality=is_equal(quality, baseline_quality),
        quality=quality,
        baseline_quality=baseline_quality,
        baseline_pairs=len(baseline_pairs),
        hardware=device_name(device),
        precision=fast.search.precision,
        matmul_share=benchmark.matmul_share(fast, ours, masters),
        setup_seconds=setup_seconds,
        curve=curve,
    )


def _generate_settings(workspace: Workspace, settings: Bench) -> Generate:
    """What `generate` would run by default on this machine, with the benchmark's model and FR systems."""
    defaults = workspace.settings.generate
    precision: Any = resolve_precision(defaults.precision, best_device())
    return replace(defaults, model=settings.model, systems=settings.systems or defaults.systems, precision=precision)


def _papers_morpher(setup: MethodSetup, settings: Generate) -> TwoPhase:
    """The same networks and pixel weight, with the paper's optimiser."""
    (choice,) = chosen_methods(replace(settings, optimiser="paper"))
    papers_settings = choice.method.settings(pixel_weight=choice.settings.pixel_weight)
    (recipe,) = replace(choice, settings=papers_settings).recipes()
    morpher = replace(setup, recipe=recipe).morpher()
    assert isinstance(morpher, TwoPhase)
    return morpher


def _black_boxes(run: Run) -> dict[str, System]:
    """The installed FR systems that take no part in the optimisation."""
    installed = [find_system(name) for name in installed_names()]
    return {system.name: system.load().to(best_device()) for system in installed if not system.is_among(run.systems)}


def _time_with_passes(
    morpher: TwoPhase, passes: int, faces: InvertedFaces, pairs: Pairs, batch: int
) -> tuple[list[bytes], float]:
    morpher = morpher.with_passes(morpher.search.face_passes, passes)
    if faces.latents.is_cuda:
        benchmark.time_morphs(morpher, faces, pairs[:batch], batch)  # This records its graph.
    return benchmark.time_morphs(morpher, faces, pairs, batch)


def _two_groups(faces: Sequence[Face]) -> list[Face]:
    """Two groups of source photos with no subject in common, from the test split if it has two subjects."""
    sources = [face for face in faces if face.is_source]
    test_sources = [face for face in sources if face.split == "test"]
    for candidates in (test_sources, sources):
        faces_by_subject: dict[str, list[Face]] = {}
        for face in candidates:
            faces_by_subject.setdefault(face.subject, []).append(face)
        subjects = list(faces_by_subject.values())
        if len(subjects) > 1:
            return _one_group(subjects[0::2]) + _one_group(subjects[1::2])
    raise UserError("the benchmark needs source photos of two subjects; prepare some")


def _one_group(faces_of_subjects: list[list[Face]]) -> list[Face]:
    """A group that takes a photo of each subject in turn, and starts again if there are too few."""
    rounds = itertools.zip_longest(*faces_of_subjects)
    faces = [face for one_round in rounds for face in one_round if face]
    return list(itertools.islice(itertools.cycle(faces), GROUP_SIZE))
