"""The differential detector: an SVM on how an image's FR embedding differs from a live photo's."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor

from raymorph.mad.detectors.interface import Examples, LabelledExamples, MorphDetector
from raymorph.mad.detectors.svm import fit_svm, svm_scores
from raymorph.settings import Detect


class DifferentialDetector(MorphDetector):
    """Tells a morph by the second person in it, who draws its embedding away from the probe's."""

    description = "an SVM on the difference between the FR embeddings of an image and a live probe"
    needs_system = True
    needs_probes = True

    def features(self, image: Image.Image, embedding: np.ndarray | None) -> np.ndarray | None:
        return embedding

    def fit(self, examples: LabelledExamples, settings: Detect, weights: Path | None) -> dict[str, Tensor]:
        return fit_svm(_differences(examples), examples.is_attack)

    def score(self, learned: Mapping[str, Tensor], examples: Examples) -> np.ndarray:
        return svm_scores(learned, _differences(examples))


def _differences(examples: Examples) -> np.ndarray:
    """Each image's embedding minus that of its probe."""
    assert examples.probes is not None
    return np.stack(examples.features) - examples.probes
