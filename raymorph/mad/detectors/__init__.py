"""The reference morph detectors, by name.

To add one, subclass `interface.MorphDetector` in a file of this folder, and give it a line in `DETECTORS`.
"""

from raymorph.errors import UserError, suggest
from raymorph.mad.detectors.differential import DifferentialDetector
from raymorph.mad.detectors.interface import MorphDetector
from raymorph.mad.detectors.lbp import LbpDetector
from raymorph.mad.detectors.resnet18 import ResNet18Detector

DETECTORS: dict[str, MorphDetector] = {
    "lbp": LbpDetector(),
    "differential": DifferentialDetector(),
    "resnet18": ResNet18Detector(),
}


def find_morph_detector(name: str) -> MorphDetector:
    """The detector of this name. An unknown name is refused."""
    if name not in DETECTORS:
        hint = suggest(name.lower(), DETECTORS) or f"; choose among {', '.join(DETECTORS)}"
        raise UserError(f'no detector "{name}"{hint}')
    return DETECTORS[name]
