"""The bona fide side of an evaluation: a collection's embeddings, probes and thresholds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from raymorph.errors import UserError
from raymorph.faces.alignment import Aligner
from raymorph.faces.comparisons import genuine_pairs, impostor_pairs, probes
from raymorph.faces.labels import Face
from raymorph.metrics.intervals import Estimate, Resamples
from raymorph.metrics.results import Calibration, Subgroup
from raymorph.metrics.thresholds import Impostors, fnmr, trials_needed
from raymorph.metrics.vulnerability import Figure
from raymorph.recognition.catalog import InstalledSystem
from raymorph.recognition.system import Comparator, similarity
from raymorph.settings import Evaluate
from raymorph.stages.embeddings import face_embeddings
from raymorph.stages.embeddings.reading import EmbeddingSpec
from raymorph.workspace.workspace import Workspace


@dataclass(frozen=True)
class BonaFide:
    """Arrays run over `faces`. Lists run over the systems, and are empty if nobody has a probe."""

    faces: list[Face]
    subjects: np.ndarray
    probes: np.ndarray
    genuine: np.ndarray
    """The pairs of faces that the genuine scores are of."""
    attributes: dict[str, np.ndarray]
    """Each face's value, or an empty one."""
    readings: dict[str, list[EmbeddingSpec]]
    """Of morphs, by medium."""
    sources: dict[str, list[Tensor]]
    """By medium."""
    calibrations: list[Calibration]
    figures: dict[Subgroup | None, dict[Figure, Estimate]]
    """Thresholds and FNMRs."""

    @property
    def live(self) -> list[Tensor]:
        """A probe goes through no medium."""
        return self.sources.get("digital", [])


def calibrate(
    workspace: Workspace,
    own: Sequence[Face],
    systems: Sequence[InstalledSystem],
    given: Mapping[str, float],
    attributes: Mapping[str, Mapping[str, str]],
    settings: Evaluate,
) -> BonaFide:
    """Uses all of a collection's `own` faces, whatever their split. `given` holds the user's own thresholds.

    A system is set up once, on digital photos. Its FNMR and the worst case are then measured in each medium.
    """
    faces, seed = [face for face in own if face.role != "train"], settings.seed
    subjects = np.unique([face.subject for face in faces], return_inverse=True)[1]
    values = {name: np.array([of.get(face.subject, "") for face in faces]) for name, of in attributes.items()}
    genuine = genuine_pairs(faces, seed)
    shared = faces, subjects, probes(faces, seed, settings.probes), genuine, values
    if not len(genuine):
        return BonaFide(*shared, {}, {}, [], {})
    pairs = impostor_pairs(faces, settings.max_impostors, seed)
    fmrs: Sequence[float | None] = [None]
    if len(given) < len(systems):
        _check_resolves(fmrs := settings.fmrs(), len(pairs), faces[0].collection, settings)

    media: Sequence[str] = settings.media
    aligner = Aligner.of(workspace.collection(faces[0].collection)) if settings.deployed else None
    readings = {medium: [EmbeddingSpec(system, medium, seed, aligner) for system in systems] for medium in media}
    plain = [EmbeddingSpec(system) for system in systems]  # A stored crop has been through the aligner already.
    wanted = {"digital": plain} | {medium: some for medium, some in readings.items() if medium != "digital"}
    found = iter(face_embeddings(workspace, faces, [one for some in wanted.values() for one in some], settings))
    sources = {medium: [next(found) for _ in systems] for medium in wanted}

    resamples, calibrations = Resamples(subjects, seed), []
    impostors = Impostors(subjects[pairs], resamples)
    for column, system in enumerate(systems):
        comparator, live = system.description.comparator, sources["digital"][column]
        same = {medium: _scores(sources[medium][column], live, genuine, comparator) for medium in media}
        different, is_distance = _scores(live, live, pairs, comparator), comparator == "euclidean"
        if system.name in given:
            value = -given[system.name] if is_distance else given[system.name]
            limits = dict.fromkeys(fmrs, Estimate(value, value, value, 0))
        else:
            limits = {fmr: impostors.threshold(different, fmr) for fmr in settings.fmrs()}
        fnmrs = {
            (fmr, medium): fnmr(same[medium], subjects[genuine[:, 0]], limit.value, resamples)
            for fmr, limit in limits.items()
            for medium in media
        }
        calibrations.append(Calibration(system.name, is_distance, system.name in given, limits, same, different, fnmrs))

    members: dict[Subgroup | None, np.ndarray] = {None: np.ones(len(genuine), bool)}
    for name, of in values.items():
        members |= {(name, value): of[genuine[:, 0]] == value for value in set(of[genuine[:, 0]].tolist()) - {""}}
    figures = {key: _figures(calibrations, subjects[genuine[:, 0]], rows, resamples) for key, rows in members.items()}
    return BonaFide(*shared, readings, sources, calibrations, figures)


def _check_resolves(fmrs: Sequence[float], impostors: int, collection: str, settings: Evaluate) -> None:
    if impostors < (needed := trials_needed(min(fmrs))):
        more = "raise --max-impostors" if impostors == settings.max_impostors else "add subjects"
        raise UserError(
            f'"{collection}" gives {impostors:,} impostor comparisons, and an FMR of {min(fmrs):g} needs {needed:,}; '
            f"{more}, raise --fmr, or give --thresholds"
        )


def _scores(first: Tensor, second: Tensor, pairs: np.ndarray, comparator: Comparator) -> np.ndarray:
    blocks = torch.from_numpy(pairs).split(4096)
    return torch.cat([similarity(first[b[:, 0]], second[b[:, 1]], comparator) for b in blocks]).numpy()


def _figures(
    calibrations: Sequence[Calibration], subjects: np.ndarray, rows: np.ndarray, resamples: Resamples
) -> dict[Figure, Estimate]:
    found = {}
    for one in calibrations:
        for fmr, limit in one.thresholds.items():
            for medium, scores in one.genuine.items():
                found[Figure("threshold", one.system, fmr, medium)] = one.own_threshold(fmr)
                found[Figure("fnmr", one.system, fmr, medium)] = fnmr(
                    scores[rows], subjects[rows], limit.value, resamples
                )
    return found
