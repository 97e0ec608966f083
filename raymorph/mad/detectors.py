"""The reference detectors. Each learns from some images and scores others; a higher score means morph."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
import torchvision
from PIL import Image
from torch import Tensor, nn

from raymorph.compute.hardware import best_device, computing_in, resolve_precision
from raymorph.pretrained.weights import Weights
from raymorph.storage import png

DESCRIPTIONS = {
    "lbp": "an SVM on local binary patterns of a single image",
    "differential": "an SVM on the difference between the FR embeddings of an image and a live probe",
    "resnet18": "an ImageNet ResNet-18, fine-tuned on single images",
}
RESNET18 = Weights(
    {"resnet18.a1_in1k.safetensors": "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"},
    "https://huggingface.co/timm/resnet18.a1_in1k (model.safetensors)",
    terms="Apache-2.0; its training data (ImageNet) is for non-commercial research",
    download="https://huggingface.co/timm/resnet18.a1_in1k/resolve/main/model.safetensors",
)
RESNET_SIDES = (64, 224)  # the least and the most that it is given
CELLS, PATTERNS = 4, 59  # along a side; the uniform patterns of 8 neighbours, and one for the rest
BATCH, RATE, SHIFT = 32, 5e-4, 4


def texture(image: Image.Image) -> np.ndarray:
    """The square root of each cell's histogram of patterns."""
    from skimage.feature import local_binary_pattern

    patterns = local_binary_pattern(np.asarray(image.convert("L")), 8, 1, "nri_uniform").astype(int)[1:-1, 1:-1]
    cells = (cell for band in np.array_split(patterns, CELLS) for cell in np.array_split(band, CELLS, axis=1))
    return np.sqrt([np.bincount(cell.ravel(), minlength=PATTERNS) / cell.size for cell in cells], dtype="f").ravel()


def svm_scores(train: np.ndarray, is_morph: np.ndarray, test: np.ndarray) -> np.ndarray:
    """With a Gaussian kernel, and both labels weighing the same."""
    from sklearn.svm import SVC

    return SVC(class_weight="balanced").fit(train, is_morph).decision_function(test)


def load_resnet18(path: Path) -> nn.Module:
    """timm's weights have the names of torchvision's network."""
    network = torchvision.models.resnet18()
    network.load_state_dict(safetensors.torch.load_file(path))
    return network


def resnet_scores(
    weights: Path, train: Sequence[bytes], methods: Sequence[str], test: Sequence[bytes], steps: int, seed: int
) -> np.ndarray:
    """`methods` is empty for bona fide images. Those fill half of each batch, and the methods share the rest evenly."""
    device, random, network = best_device(), np.random.default_rng(seed), load_resnet18(weights)
    dtype = getattr(torch, resolve_precision("auto", device))
    network.fc = nn.Linear(512, 1)
    for parameter in network.fc.parameters():
        nn.init.zeros_(parameter)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], device=device)[..., None, None]

    def logits(images: Tensor) -> Tensor:
        with computing_in(dtype, device):
            features = body(((images.to(device) - mean) / std).contiguous(memory_format=torch.channels_last))
        return network.get_submodule("fc")(features.flatten(1).float())[:, 0]  # In bfloat16 many scores would tie.

    body = nn.Sequential(*list(network.children())[:-1])
    bona_fide, *attacks = (np.flatnonzero(np.array(methods) == name) for name in sorted(set(methods)))
    labels = (torch.arange(BATCH, device=device) >= BATCH // 2).float()
    optimiser = torch.optim.AdamW(network.parameters(), RATE, fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = RATE * min(1, 10 * (step + 1) / steps, 1 - step / steps)
        pools = [bona_fide] * (BATCH // 2) + [attacks[i] for i in random.integers(len(attacks), size=BATCH // 2)]
        images = _jostled(png.decode(train[random.choice(pool)] for pool in pools), random)
        optimiser.zero_grad()
        F.binary_cross_entropy_with_logits(logits(images), labels).backward()
        optimiser.step()
    network.eval()
    with torch.no_grad():
        return torch.cat([logits(png.decode(test[i : i + BATCH])) for i in range(0, len(test), BATCH)]).cpu().numpy()


def _jostled(images: Tensor, random: np.random.Generator) -> Tensor:
    """Mirrored and moved by whole pixels, which leaves their texture as it is."""
    side, padded = images.shape[-1], F.pad(images, (SHIFT,) * 4, "reflect")
    corners = random.integers(2 * SHIFT + 1, size=(len(images), 2))
    moved = torch.stack([own[:, y : y + side, x : x + side] for own, (y, x) in zip(padded, corners, strict=True)])
    return torch.where(torch.from_numpy(random.random((len(images), 1, 1, 1)) < 0.5), moved.flip(-1), moved)
