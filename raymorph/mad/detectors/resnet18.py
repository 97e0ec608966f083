"""The deep detector: an ImageNet ResNet-18 that is fine-tuned to tell morphs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from raymorph.compute.hardware import best_device, computing_in, resolve_precision
from raymorph.mad.detectors.interface import Examples, LabelledExamples, MorphDetector
from raymorph.pretrained.weights import Weights
from raymorph.settings import Detect
from raymorph.storage import png

SMALLEST_SIZE = 64  # px
LARGEST_SIZE = 224
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
BATCH_SIZE = 32
LEARNING_RATE = 5e-4
LARGEST_SHIFT = 4  # px


class ResNet18Detector(MorphDetector):
    """Learns for itself what gives a morph away, in a single image."""

    description = "an ImageNet ResNet-18, fine-tuned on single images"
    weights = Weights(
        {"resnet18.a1_in1k.safetensors": "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"},
        "https://huggingface.co/timm/resnet18.a1_in1k (model.safetensors)",
        terms="Apache-2.0; its training data (ImageNet) is for non-commercial research",
        download="https://huggingface.co/timm/resnet18.a1_in1k/resolve/main/model.safetensors",
    )
    setting_names = ("steps",)
    uses_gpu = True

    def features(self, image: Image.Image, embedding: np.ndarray | None) -> bytes:
        """The image at a size that suits the network, as a PNG file to save memory."""
        size = int(np.clip(image.width, SMALLEST_SIZE, LARGEST_SIZE))
        return png.encode(image.resize((size, size)))

    def fit(self, examples: LabelledExamples, settings: Detect, weights: Path | None) -> dict[str, Tensor]:
        """Fine-tunes the whole network, and returns its state dict."""
        assert weights
        classifier = _Classifier(self.load_weights(weights))
        _fine_tune(classifier, examples, settings.steps, settings.seed)
        return {name: tensor.cpu().contiguous() for name, tensor in classifier.state_dict().items()}

    @torch.no_grad()
    def score(self, learned: Mapping[str, Tensor], examples: Examples) -> np.ndarray:
        classifier = _Classifier(_untrained_resnet18())
        classifier.load_state_dict(learned)
        classifier.eval()
        logits = []
        for start in range(0, len(examples.features), BATCH_SIZE):
            logits.append(classifier(png.decode(examples.features[start : start + BATCH_SIZE])))
        return torch.cat(logits).cpu().numpy()

    def load_weights(self, path: Path) -> nn.Module:
        """The ImageNet network. timm's tensors have the names of torchvision's."""
        network = _untrained_resnet18()
        network.load_state_dict(safetensors.torch.load_file(path))
        return network


class _Classifier(nn.Module):
    """A ResNet-18 on the best device, with a new last layer that gives one logit and starts at zero."""

    def __init__(self, resnet: nn.Module) -> None:
        super().__init__()
        *layers, imagenet_head = resnet.children()
        assert isinstance(imagenet_head, nn.Linear)
        self.backbone = nn.Sequential(*layers)
        self.head = nn.Linear(imagenet_head.in_features, 1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

        self.device = best_device()
        self.dtype = getattr(torch, resolve_precision("auto", self.device))
        self.mean = torch.tensor(IMAGENET_MEAN, device=self.device)[:, None, None]
        self.std = torch.tensor(IMAGENET_STD, device=self.device)[:, None, None]
        self.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        """The (N,) logits of (N, 3, H, W) RGB images in [0, 1]."""
        normalised = (images.to(self.device) - self.mean) / self.std
        with computing_in(self.dtype, self.device):
            pooled = self.backbone(normalised.contiguous(memory_format=torch.channels_last))
        return self.head(pooled.flatten(1).float())[:, 0]  # In bfloat16 many scores would tie.


def _fine_tune(classifier: _Classifier, examples: LabelledExamples, steps: int, seed: int) -> None:
    """Trains on batches whose first half is bona fide. The attacks' methods share the second half evenly."""
    random = np.random.default_rng(seed)
    attacks = np.array(examples.attacks)
    bona_fide_pool = np.flatnonzero(~examples.is_attack)
    attack_pools = [np.flatnonzero(attacks == method) for method in np.unique(attacks[examples.is_attack])]
    labels = (torch.arange(BATCH_SIZE, device=classifier.device) >= BATCH_SIZE // 2).float()
    optimiser = torch.optim.AdamW(classifier.parameters(), LEARNING_RATE, fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = _learning_rate(step, steps)
        batch = _draw_batch(bona_fide_pool, attack_pools, random)
        images = _augment(png.decode(examples.features[index] for index in batch), random)
        optimiser.zero_grad()
        F.binary_cross_entropy_with_logits(classifier(images), labels).backward()
        optimiser.step()


def _learning_rate(step: int, steps: int) -> float:
    """A rate that rises for about the first tenth of the steps, and then falls evenly to zero."""
    warm_up = 10 * (step + 1) / steps
    decay = 1 - step / steps
    return LEARNING_RATE * min(warm_up, decay)


def _draw_batch(
    bona_fide_pool: np.ndarray, attack_pools: Sequence[np.ndarray], random: np.random.Generator
) -> list[int]:
    """The indices of a batch's examples. Each pool holds the indices of one method's, or of the bona fide ones."""
    half = BATCH_SIZE // 2
    drawn_methods = random.integers(len(attack_pools), size=half)
    pools = [bona_fide_pool] * half + [attack_pools[method] for method in drawn_methods]
    return [random.choice(pool) for pool in pools]


def _augment(images: Tensor, random: np.random.Generator) -> Tensor:
    """Shifts each image by whole pixels and mirrors about half of them, which leaves their texture as it is."""
    size = images.shape[-1]
    padded = F.pad(images, (LARGEST_SHIFT,) * 4, "reflect")
    corners = random.integers(2 * LARGEST_SHIFT + 1, size=(len(images), 2))
    crops = [image[:, top : top + size, left : left + size] for image, (top, left) in zip(padded, corners, strict=True)]
    shifted = torch.stack(crops)
    is_mirrored = torch.from_numpy(random.random((len(images), 1, 1, 1)) < 0.5)
    return torch.where(is_mirrored, shifted.flip(-1), shifted)


def _untrained_resnet18() -> Any:
    import torchvision  # This takes over a second, which the workers of other detectors can save.

    return torchvision.models.resnet18()
