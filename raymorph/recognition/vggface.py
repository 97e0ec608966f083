"""VGG-Face (Parkhi et al., 2015), cropped and read out as in the LFW test that goes with Oxford's PyTorch file."""

from pathlib import Path

import torch
from torch import nn

from raymorph.pretrained.checkpoints import Checkpoint, CheckpointLayout
from raymorph.pretrained.weights import Weights
from raymorph.recognition.stretch import Stretch
from raymorph.recognition.system import Description, System
from raymorph.views import ARCFACE

WEIGHTS = Weights(
    {"vggface.pth": None},
    "https://www.robots.ox.ac.uk/~albanie/pytorch-models.html (vgg_face_dag.pth)",
    terms="Non-commercial research only",
    download="https://www.robots.ox.ac.uk/~albanie/models/pytorch-mcn/vgg_face_dag.pth",
)
DESCRIPTION = Description(size=112, view=ARCFACE, mean=(129.186279, 104.762383, 93.593964), std=(1, 1, 1))


def port() -> CheckpointLayout:
    from torchvision.models import vgg16

    with torch.device("meta"):
        vgg = vgg16(init_weights=False)
    names = [f"conv{stage + 1}_{index + 1}" for stage, count in enumerate((2, 2, 3, 3, 3)) for index in range(count)]
    return CheckpointLayout(
        nn.Sequential(Stretch(8, 224), vgg.features, nn.Flatten(), vgg.classifier[:5]), [*names, "fc6", "fc7"]
    )


def load(path: Path, description: Description) -> System:
    return System(Checkpoint(path, "vggface").fill(port(), unused=("fc8.",)), description)
