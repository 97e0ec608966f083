"""ArcFace and the four later margin losses whose authors trained its backbone."""

from dataclasses import replace
from pathlib import Path

from raymorph.pretrained.checkpoints import Checkpoint
from raymorph.pretrained.weights import Weights
from raymorph.recognition.iresnet import Variant
from raymorph.recognition.system import Description, System
from raymorph.views import ARCFACE

RGB = Description(size=112, view=ARCFACE, mean=(127.5, 127.5, 127.5), std=(127.5, 127.5, 127.5))
BGR = replace(RGB, channels="bgr")
UNIT_BGR = replace(BGR, mean=(0, 0, 0), std=(255, 255, 255))

INSIGHTFACE = Variant(staged=True)
FACEXLIB = Variant(staged=False, middle_norm=False, excitation=True)
CURRICULARFACE = Variant(staged=False, middle_norm=False, last_affine=False)
MAGFACE = Variant(staged=True, prefix="features.module.", eps=2e-5)
MAGFACE_ONE_NODE = replace(MAGFACE, prefix="module.features.")
ADAFACE = Variant(staged=False, prefix="model.", last_affine=False)
ADAFACE_HUB = replace(ADAFACE, prefix="model.net.")

ARCFACE_WEIGHTS = Weights(
    {"arcface.pth": None},
    "https://github.com/deepinsight/insightface/tree/master/recognition/arcface_torch (backbone.pth)",
    terms="Non-commercial research only",
    download="https://github.com/xinntao/facexlib/releases/download/v0.1.0/recognition_arcface_ir_se50.pth",
)
ELASTICFACE_WEIGHTS = Weights(
    {"elasticface.pth": None},
    "https://drive.google.com/drive/folders/1q3ws_BQLmgXyiy2msvHummXq4pRqc1rx (295672backbone.pth)",
    terms="CC BY-NC-SA 4.0",
)
CURRICULARFACE_WEIGHTS = Weights(
    {"curricularface.pth": None}, "https://drive.google.com/file/d/1upOyrPzZ5OI3p6WkA5D5JFYCeiZuaPcp", terms="MIT"
)
MAGFACE_WEIGHTS = Weights(
    {"magface.pth": None}, "https://drive.google.com/file/d/1Bd87admxOZvbIOAyTkGEntsEz3fyMt7H", terms="Apache-2.0"
)
ADAFACE_WEIGHTS = Weights(
    {"adaface.safetensors": None, "adaface.ckpt": None},
    "https://drive.google.com/file/d/1dswnavflETcnAuplZj1IOKKP0eM8ITgT",
    terms="MIT",
    download="https://huggingface.co/minchul/cvlface_adaface_ir101_webface12m/resolve/main/model.safetensors",
)


def arcface(path: Path, description: Description) -> System:
    checkpoint = Checkpoint(path, "arcface")
    return System((FACEXLIB if checkpoint.has("body.") else INSIGHTFACE).load(checkpoint), description)


def elasticface(path: Path, description: Description) -> System:
    return System(INSIGHTFACE.load(Checkpoint(path, "elasticface")), description)


def curricularface(path: Path, description: Description) -> System:
    return System(CURRICULARFACE.load(Checkpoint(path, "curricularface")), description)


def magface(path: Path, description: Description) -> System:
    checkpoint = Checkpoint(path, "magface")
    variant = MAGFACE_ONE_NODE if checkpoint.has(MAGFACE_ONE_NODE.prefix) else MAGFACE
    # The classifier's name depends on how the training was spread over GPUs.
    classifier = tuple(key for key in checkpoint.tensors if not key.startswith(variant.prefix))
    return System(variant.load(checkpoint, unused=classifier), description)


def adaface(path: Path, description: Description) -> System:
    checkpoint = Checkpoint(path, "adaface")
    if not checkpoint.has(ADAFACE_HUB.prefix):
        return System(ADAFACE.load(checkpoint, unused=("head.",)), description)
    network = ADAFACE_HUB.load(checkpoint)
    first = next(network.parameters())
    first.data = first.data.flip(1)  # The hub's copy takes RGB.
    return System(network, description)
