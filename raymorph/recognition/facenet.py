"""FaceNet (Schroff et al., 2015) as facenet-pytorch publishes it: an Inception-ResNet trained on VGGFace2."""

from pathlib import Path

import torch
from torch import nn

from raymorph.pretrained.checkpoints import Checkpoint, CheckpointLayout, weighted_layers
from raymorph.pretrained.weights import Weights
from raymorph.recognition.stretch import Stretch
from raymorph.recognition.system import Description, System
from raymorph.views import View

WEIGHTS = Weights(
    {"facenet.pt": None},
    "https://github.com/timesler/facenet-pytorch/releases/tag/v2.2.9 (20180402-114759-vggface2.pt)",
    terms="MIT; trained on VGGFace2",
    download="https://github.com/timesler/facenet-pytorch/releases/download/v2.2.9/20180402-114759-vggface2.pt",
)
# The middle 160 columns are where MTCNN's box lies on average, with the 14 px margin of the library's LFW test.
DESCRIPTION = Description(size=216, view=View(0.099, 0.145, 0.802), mean=(127.5, 127.5, 127.5), std=(128, 128, 128))


def port() -> CheckpointLayout:
    """The network without weights, and the names of its layers in the published file."""
    from facenet_pytorch.models.inception_resnet_v1 import BasicConv2d, InceptionResnetV1

    with torch.device("meta"):
        network = InceptionResnetV1()
    names = list(weighted_layers(network))
    for name, layer in list(network.named_modules()):
        if isinstance(layer, BasicConv2d):  # Only in a Sequential is a BatchNorm folded away.
            network.set_submodule(name, nn.Sequential(*layer.children()))
    return CheckpointLayout(nn.Sequential(Stretch(margin=28, size=160), network), names)


def load(path: Path, description: Description) -> System:
    """Loads FaceNet from its published file."""
    network = Checkpoint(path, "facenet").fill(port(), unused=("logits.",))
    return System(network, description)
