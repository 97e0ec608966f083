"""The texture detector: local binary patterns (LBP) and an SVM."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor

from raymorph.mad.detectors.interface import Examples, LabelledExamples, MorphDetector
from raymorph.mad.detectors.svm import fit_svm, svm_scores
from raymorph.settings import Detect

NEIGHBOURS = 8
RADIUS = 1  # px
PATTERNS = 59  # the 58 uniform patterns of 8 neighbours, and one for all the rest
CELLS_PER_SIDE = 4


class LbpDetector(MorphDetector):
    """Tells a morph by its fine texture, which blending and generators change."""

    description = "an SVM on local binary patterns of a single image"

    def features(self, image: Image.Image, embedding: np.ndarray | None) -> np.ndarray:
        """The square roots of each cell's histogram of patterns, as one vector."""
        from skimage.feature import local_binary_pattern

        patterns = local_binary_pattern(np.asarray(image.convert("L")), NEIGHBOURS, RADIUS, "nri_uniform")
        inner_patterns = patterns[RADIUS:-RADIUS, RADIUS:-RADIUS].astype(int)  # The border lacks some neighbours.
        histograms = []
        for band in np.array_split(inner_patterns, CELLS_PER_SIDE):
            for cell in np.array_split(band, CELLS_PER_SIDE, axis=1):
                histograms.append(np.bincount(cell.ravel(), minlength=PATTERNS) / cell.size)
        return np.sqrt(histograms, dtype=np.float32).ravel()

    def fit(self, examples: LabelledExamples, settings: Detect, weights: Path | None) -> dict[str, Tensor]:
        return fit_svm(np.stack(examples.features), examples.is_attack)

    def score(self, learned: Mapping[str, Tensor], examples: Examples) -> np.ndarray:
        return svm_scores(learned, np.stack(examples.features))
