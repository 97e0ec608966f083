"""ArcFace and the four later margin losses whose authors trained its backbone."""

from dataclasses import replace
from pathlib import Path

from raymorph.pretrained.checkpoints import Checkpoint
from raymorph.pretrained.weights import Weights
from raymorph.recognition.iresnet import IResNetVariant
from raymorph.recognition.system import Description, System
from raymorph.views import ARCFACE

# The inputs that they take: RGB or BGR in [−1, 1], or BGR in [0, 1].
RGB = Description(size=112, view=ARCFACE, mean=(127.5, 127.5, 127.5), std=(127.5, 127.5, 127.5))
BGR = replace(RGB, channels="bgr")
UNIT_BGR = replace(BGR, mean=(0, 0, 0), std=(255, 255, 255))

INSIGHTFACE = IResNetVariant(is_insightface=True)
FACEXLIB = IResNetVariant(is_insightface=False, has_middle_norm=False, has_excitation=True)
CURRICULARFACE = IResNetVariant(is_insightface=False, has_middle_norm=False, is_last_norm_affine=False)
MAGFACE = IResNetVariant(is_insightface=True, prefix="features.module.", eps=2e-5)
MAGFACE_ONE_NODE = replace(MAGFACE, prefix="module.features.")
ADAFACE = IResNetVariant(is_insightface=False, prefix="model.", is_last_norm_affine=False)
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


def load_arcface(path: Path, description: Description) -> System:
    """Loads ArcFace from insightface's file or from facexlib's."""
    checkpoint = Checkpoint(path, "arcface")
    variant = FACEXLIB if checkpoint.has("body.") else INSIGHTFACE
    return System(variant.load(checkpoint), description)


def load_elasticface(path: Path, description: Description) -> System:
    return System(INSIGHTFACE.load(Checkpoint(path, "elasticface")), description)


def load_curricularface(path: Path, description: Description) -> System:
    return System(CURRICULARFACE.load(Checkpoint(path, "curricularface")), description)


def load_magface(path: Path, description: Description) -> System:
    """Loads MagFace, whose keys depend on how its training was spread over GPUs."""
    checkpoint = Checkpoint(path, "magface")
    variant = MAGFACE_ONE_NODE if checkpoint.has(MAGFACE_ONE_NODE.prefix) else MAGFACE
    classifier_keys = tuple(key for key in checkpoint.tensors if not key.startswith(variant.prefix))
    return System(variant.load(checkpoint, unused=classifier_keys), description)


def load_adaface(path: Path, description: Description) -> System:
    """Loads AdaFace from its authors' checkpoint or from their copy on the Hugging Face hub."""
    checkpoint = Checkpoint(path, "adaface")
    if not checkpoint.has(ADAFACE_HUB.prefix):
        return System(ADAFACE.load(checkpoint, unused=("head.",)), description)
    network = ADAFACE_HUB.load(checkpoint)
    first_kernel = next(network.parameters())
    first_kernel.data = first_kernel.data.flip(1)  # The hub's copy takes RGB, and the description says BGR.
    return System(network, description)
