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

CONVOLUTIONS_PER_STAGE = (2, 2, 3, 3, 3)


def port() -> CheckpointLayout:
    """The network without weights, and the names of its layers in the published file."""
    from torchvision.models import vgg16

    with torch.device("meta"):
        vgg = vgg16(init_weights=False)
    up_to_fc7 = vgg.classifier[:5]
    network = nn.Sequential(Stretch(margin=8, size=224), vgg.features, nn.Flatten(), up_to_fc7)
    names = []
    for stage, count in enumerate(CONVOLUTIONS_PER_STAGE, 1):
        names += [f"conv{stage}_{number}" for number in range(1, count + 1)]
    return CheckpointLayout(network, [*names, "fc6", "fc7"])


def load(path: Path, description: Description) -> System:
    """Loads VGG-Face from its published file."""
    network = Checkpoint(path, "vggface").fill(port(), unused=("fc8.",))
    return System(network, description)
