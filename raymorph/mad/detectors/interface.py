"""What a morph detector is given, and what it must define."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
from PIL import Image
from torch import Tensor

from raymorph.pretrained.weights import Weights
from raymorph.settings import Detect


@dataclass(frozen=True)
class Examples:
    """N images to be scored. N is at least 1."""

    features: Sequence[Any]
    """A list of length N: what the detector's `features` returned for each image."""
    probes: np.ndarray | None
    """(N, D) float32: the FR embedding of the live photo beside each image. None unless the detector `needs_probes`."""


@dataclass(frozen=True)
class LabelledExamples(Examples):
    """N images to learn from. At least one is bona fide, and at least one is an attack."""

    attacks: Sequence[str]
    """A list of length N: the name of the method that made each image, or "" if it is bona fide."""

    @property
    def is_attack(self) -> np.ndarray:
        """(N,) bool: the labels."""
        return np.array([bool(attack) for attack in self.attacks])


class MorphDetector(ABC):
    """A way to tell morphs from bona fide photos.

    A detector must define `description`, `features`, `fit` and `score`. It keeps no state between the calls, which may
    run on different machines.
    """

    description: str
    """What it is, as a phrase for the report's heading: "an SVM on ..."."""
    needs_system = False
    """Whether `features` takes the image's embedding by the FR system that `Detect.system` names."""
    needs_probes = False
    """Whether it sets each image beside a live photo of its subject, which it gets as an embedding by that system.

    A morph is then two examples, one for each of its subjects. A subject with no probe photo gives no example.
    """
    weights: Weights | None = None
    """The pretrained weights that `fit` starts from. `raymorph weights` lists them under the detector's name."""
    setting_names: tuple[str, ...] = ()
    """The fields of `Detect` that `fit` reads. When one of them changes, its scores are computed anew.

    Leave out those that count for every detector: `seed`, and those that choose the images.
    """
    uses_gpu = False
    """Whether `fit` and `score` compute on a GPU if there is one. If no detector does, their workers take none."""

    @abstractmethod
    def features(self, image: Image.Image, embedding: np.ndarray | None) -> Any:
        """What `fit` and `score` need of one image: anything that pickles, and small, as all are held in memory.

        `image` is a square RGB picture, 8 bits a channel, of the same size throughout a data set.
        `embedding` is its FR embedding, (D,) float32, if the detector `needs_system`, and otherwise None.
        """

    @abstractmethod
    def fit(self, examples: LabelledExamples, settings: Detect, weights: Path | None) -> dict[str, Tensor]:
        """Learns from the examples, and returns all that `score` needs, as contiguous tensors on the CPU.

        `weights` is a checked copy of the detector's pretrained weights if it has any, and otherwise None.
        """

    @abstractmethod
    def score(self, learned: Mapping[str, Tensor], examples: Examples) -> np.ndarray:
        """(N,) floats: a score for each example, by what `fit` returned. A higher score means morph."""

    def load_weights(self, path: Path) -> object:
        """Reads its pretrained weights. `raymorph weights` calls this to check a file whose hash is not pinned."""
        return safetensors.torch.load_file(path)

    def why_unavailable(self, name: str, has_probes: bool) -> str | None:
        """Why it cannot run here, or None if it can. `name` is its key in `DETECTORS`."""
        if self.needs_probes and not has_probes:
            return "it needs probe photos, and these subjects have none"
        if self.weights and not self.weights.find():
            return f"its weights are not installed; first run: raymorph weights {name} {self.weights.install_flag}"
        return None
