"""The quality of a benchmark's morphs, and when two sides count as equal."""

from dataclasses import dataclass

import torch
from torch import Tensor

from raymorph.faces.detection import HogDetector
from raymorph.morphing.benchmark import Pairs, Timing, worst_cases_of
from raymorph.morphing.two_phase import TwoPhase
from raymorph.recognition.system import System, similarity
from raymorph.storage import png
from raymorph.views import MASTER

MAX_LOSS_RATIO = 1.02
MAX_DETECTION_DROP = 0.02
MAX_SIMILARITY_DROP = 0.01


@dataclass(frozen=True)
class Quality:
    """How good some morphs are."""

    loss: float
    """The mean squared distance to the worst-case embedding (eq. 15)."""
    face_found: float
    """The share of the morphs in which a face is found."""
    black_box: dict[str, float]
    """For each FR system outside the optimisation, the mean score against the less similar source photo."""


def is_equal(ours: Quality, paper: Quality) -> bool:
    """Whether our morphs are as good as the paper's, within the tolerances."""
    return (
        ours.loss <= MAX_LOSS_RATIO * paper.loss
        and ours.face_found >= paper.face_found - MAX_DETECTION_DROP
        and all(ours.black_box[name] >= score - MAX_SIMILARITY_DROP for name, score in paper.black_box.items())
    )


class QualityJudge:
    """Measures the morphs of some pairs from their 8-bit images, with the plain float32 networks."""

    def __init__(self, masters: Tensor, pairs: Pairs, plain: TwoPhase, black_boxes: dict[str, System]) -> None:
        self.device = masters.device
        self.pair_count = len(pairs)
        self.plain = plain
        self.black_boxes = black_boxes
        self.detector = HogDetector()
        self.worst_cases = worst_cases_of(plain, masters, pairs)
        source_rows = torch.tensor(pairs).T
        self.source_embeddings = {name: system(masters, MASTER)[source_rows] for name, system in black_boxes.items()}

    def __call__(self, timing: Timing) -> Quality:
        morphs = timing.morphs[: self.pair_count]
        images = png.decode(morphs).to(self.device)
        black_box = {}
        for name, system in self.black_boxes.items():
            scores = similarity(system(images, self.plain.view), self.source_embeddings[name], system.comparator)
            black_box[name] = scores.amin(0).mean().item()
        faces_found = sum(self.detector.box(png.open_png(morph)) is not None for morph in morphs)
        return Quality(self.plain.loss(images, self.worst_cases).mean().item(), faces_found / len(morphs), black_box)
