"""The bona fide side of an evaluation: a collection's embeddings and probes, and each system's thresholds on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from raymorph.errors import UserError
from raymorph.faces.alignment import Aligner
from raymorph.faces.comparisons import choose_probes, genuine_pairs, impostor_pairs
from raymorph.faces.labels import Face
from raymorph.metrics.intervals import Estimate, Resamples
from raymorph.metrics.results import Calibration, Subgroup
from raymorph.metrics.thresholds import ImpostorComparisons, fnmr, trials_needed
from raymorph.metrics.vulnerability import FigureKey
from raymorph.recognition.installed import InstalledSystem
from raymorph.recognition.system import Comparator, similarity
from raymorph.settings import Evaluate
from raymorph.stages.embeddings import face_embeddings
from raymorph.stages.embeddings.reading import EmbeddingSpec
from raymorph.workspace.workspace import Workspace

_PAIRS_PER_BLOCK = 4096


@dataclass(frozen=True)
class BonaFide:
    """A collection's real photos, and what each FR system makes of them.

    The fields from `systems` on are empty if nobody has a probe. Their lists are in the order of `systems`.
    """

    faces: list[Face]
    subjects: np.ndarray
    """The subject number of each face."""
    probes: np.ndarray
    """For each face as a morph's source, the indices of its subject's probes, padded with −1: (faces, probes)."""
    genuine_pairs: np.ndarray
    """The indices of the source and the probe of each genuine comparison: (comparisons, 2)."""
    attributes: dict[str, np.ndarray]
    """For each attribute, the value of each face. It is an empty string where none is given."""

    systems: Sequence[InstalledSystem] = ()
    morph_specs: dict[str, list[EmbeddingSpec]] = field(default_factory=dict)
    """How morphs are to be embedded, by medium."""
    source_embeddings: dict[str, list[Tensor]] = field(default_factory=dict)
    """The faces' embeddings, by the medium that the photos went through. "digital" is always among them."""
    calibrations: list[Calibration] = field(default_factory=list)
    figures: dict[FigureKey, Estimate] = field(default_factory=dict)
    """The thresholds and FNMRs."""
    subgroup_figures: dict[Subgroup, dict[FigureKey, Estimate]] = field(default_factory=dict)
    """The same thresholds, and each subgroup's FNMRs at them."""

    @property
    def probe_embeddings(self) -> list[Tensor]:
        """The faces' embeddings as probes. A probe is taken live, so it goes through no medium."""
        return self.source_embeddings.get("digital", [])

    @property
    def all_morph_specs(self) -> list[EmbeddingSpec]:
        """Every way in which a morph is to be embedded."""
        return [spec for specs in self.morph_specs.values() for spec in specs]


def calibrate(
    workspace: Workspace,
    collection_faces: Sequence[Face],
    systems: Sequence[InstalledSystem],
    given_thresholds: Mapping[str, float],
    attributes: Mapping[str, Mapping[str, str]],
    settings: Evaluate,
) -> BonaFide:
    """Sets each system's thresholds on one collection's faces, whatever their split, and measures its FNMRs.

    The thresholds are set once, on digital photos. The FNMRs, and later the worst case, are measured in each medium.
    """
    faces = [face for face in collection_faces if face.role != "train"]
    _, subjects = np.unique([face.subject for face in faces], return_inverse=True)
    bona_fide = BonaFide(
        faces=faces,
        subjects=subjects,
        probes=choose_probes(faces, settings.seed, settings.probes),
        genuine_pairs=genuine_pairs(faces, settings.seed),
        attributes={name: _values_by_face(values, faces) for name, values in attributes.items()},
    )
    if not len(bona_fide.genuine_pairs):
        return bona_fide

    calibrator = _Calibrator(bona_fide, settings, needs_thresholds=len(given_thresholds) < len(systems))
    morph_specs = _morph_specs(workspace, faces[0].collection, systems, settings)
    source_embeddings = _embed_sources(workspace, faces, systems, morph_specs, settings)
    calibrations = []
    for column, system in enumerate(systems):
        embeddings = {medium: by_system[column] for medium, by_system in source_embeddings.items()}
        calibrations.append(calibrator.calibrate(system, embeddings, given_thresholds.get(system.name)))
    return replace(
        bona_fide,
        systems=systems,
        morph_specs=morph_specs,
        source_embeddings=source_embeddings,
        calibrations=calibrations,
        figures=calibrator.figures(calibrations, slice(None)),
        subgroup_figures=calibrator.subgroup_figures(calibrations),
    )


def _values_by_face(values_by_subject: Mapping[str, str], faces: Sequence[Face]) -> np.ndarray:
    return np.array([values_by_subject.get(face.subject, "") for face in faces])


def _morph_specs(
    workspace: Workspace, collection: str, systems: Sequence[InstalledSystem], settings: Evaluate
) -> dict[str, list[EmbeddingSpec]]:
    aligner = Aligner.from_settings(workspace.collection(collection)) if settings.deployed else None
    specs: dict[str, list[EmbeddingSpec]] = {}
    for medium in settings.media:
        specs[medium] = [EmbeddingSpec(system, medium, settings.seed, aligner) for system in systems]
    return specs


def _embed_sources(
    workspace: Workspace,
    faces: list[Face],
    systems: Sequence[InstalledSystem],
    morph_specs: Mapping[str, list[EmbeddingSpec]],
    settings: Evaluate,
) -> dict[str, list[Tensor]]:
    """Each system's embeddings of the faces: as they are stored, and after each medium that the morphs go through."""
    # A stored crop has been through the aligner already, so the digital specs have none.
    specs_by_medium = {"digital": [EmbeddingSpec(system) for system in systems]}
    specs_by_medium |= {medium: specs for medium, specs in morph_specs.items() if medium != "digital"}
    all_specs = [spec for specs in specs_by_medium.values() for spec in specs]
    embeddings = iter(face_embeddings(workspace, faces, all_specs, settings))
    return {medium: [next(embeddings) for _ in specs] for medium, specs in specs_by_medium.items()}


class _Calibrator:
    """Calibrates systems on one collection. All of them get the same comparisons and the same resamples."""

    def __init__(self, bona_fide: BonaFide, settings: Evaluate, needs_thresholds: bool) -> None:
        """`needs_thresholds` is false if the user gave every system's threshold, so that no FMR applies."""
        self.bona_fide = bona_fide
        self.settings = settings
        self.impostor_pairs = impostor_pairs(bona_fide.faces, settings.max_impostors, settings.seed)
        self.fmrs: Sequence[float | None] = [None]
        if needs_thresholds:
            self.fmrs = settings.fmrs()
            self._check_enough_impostors()
        self.genuine_sources = bona_fide.genuine_pairs[:, 0]
        self.genuine_subjects = bona_fide.subjects[self.genuine_sources]
        self.resamples = Resamples(bona_fide.subjects, settings.seed)
        self.impostors = ImpostorComparisons(bona_fide.subjects[self.impostor_pairs], self.resamples)

    def calibrate(
        self, system: InstalledSystem, embeddings: Mapping[str, Tensor], given_threshold: float | None
    ) -> Calibration:
        """Calibrates one system from its `embeddings` of the faces in each medium."""
        comparator = system.description.comparator
        is_distance = comparator == "euclidean"
        digital = embeddings["digital"]
        impostor_scores = _pair_scores(digital, digital, self.impostor_pairs, comparator)
        genuine_scores: dict[str, np.ndarray] = {
            medium: _pair_scores(embeddings[medium], digital, self.bona_fide.genuine_pairs, comparator)
            for medium in self.settings.media
        }

        thresholds: dict[float | None, Estimate]
        if given_threshold is None:
            thresholds = {fmr: self.impostors.threshold(impostor_scores, fmr) for fmr in self.settings.fmrs()}
        else:
            value = -given_threshold if is_distance else given_threshold
            thresholds = dict.fromkeys(self.fmrs, Estimate(value, low=value, high=value, n=0))

        fnmrs = {}
        for fmr, threshold in thresholds.items():
            for medium, scores in genuine_scores.items():
                fnmrs[fmr, medium] = fnmr(scores, self.genuine_subjects, threshold.value, self.resamples)
        return Calibration(
            system=system.name,
            is_distance=is_distance,
            is_threshold_given=given_threshold is not None,
            thresholds=thresholds,
            genuine_scores=genuine_scores,
            impostor_scores=impostor_scores,
            fnmrs=fnmrs,
        )

    def figures(self, calibrations: Sequence[Calibration], rows: np.ndarray | slice) -> dict[FigureKey, Estimate]:
        """Each system's thresholds, and its FNMRs on those `rows` of the genuine comparisons."""
        subjects = self.genuine_subjects[rows]
        figures = {}
        for calibration in calibrations:
            for fmr, threshold in calibration.thresholds.items():
                for medium, scores in calibration.genuine_scores.items():
                    rejected = fnmr(scores[rows], subjects, threshold.value, self.resamples)
                    figures[FigureKey("threshold", calibration.system, fmr, medium)] = calibration.native_threshold(fmr)
                    figures[FigureKey("fnmr", calibration.system, fmr, medium)] = rejected
        return figures

    def subgroup_figures(self, calibrations: Sequence[Calibration]) -> dict[Subgroup, dict[FigureKey, Estimate]]:
        """The `figures` of each subgroup that has a genuine comparison."""
        figures = {}
        for attribute, face_values in self.bona_fide.attributes.items():
            comparison_values = face_values[self.genuine_sources]
            for value in set(comparison_values.tolist()) - {""}:
                figures[Subgroup(attribute, value)] = self.figures(calibrations, comparison_values == value)
        return figures

    def _check_enough_impostors(self) -> None:
        lowest_fmr = min(self.settings.fmrs())
        needed = trials_needed(lowest_fmr)
        available = len(self.impostor_pairs)
        if available < needed:
            collection = self.bona_fide.faces[0].collection
            remedy = "raise --max-impostors" if available == self.settings.max_impostors else "add subjects"
            raise UserError(
                f'"{collection}" gives {available:,} impostor comparisons, and an FMR of {lowest_fmr:g} needs '
                f"{needed:,}; {remedy}, raise --fmr, or give --thresholds"
            )


def _pair_scores(first: Tensor, second: Tensor, pairs: np.ndarray, comparator: Comparator) -> np.ndarray:
    """For each pair (i, j), the similarity of the embeddings `first[i]` and `second[j]`."""
    blocks = torch.from_numpy(pairs).split(_PAIRS_PER_BLOCK)
    scores = [similarity(first[block[:, 0]], second[block[:, 1]], comparator) for block in blocks]
    return torch.cat(scores).numpy()
