"""Timing a morpher against the paper's procedure, in one process. It needs neither Ray nor a workspace."""

import copy
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from raymorph.compute.frozen import Frozen
from raymorph.compute.hardware import now
from raymorph.morphing.morpher import InvertedFaces
from raymorph.morphing.two_phase import TwoPhase
from raymorph.storage import png

GROUP_SIZE = 20
"""The faces come in groups of this many. Each is paired with all of a second group, so it is in this many pairs."""

Pairs = Sequence[tuple[int, int]]
Progress = Callable[[int], object]


def copies_needed(batch: int) -> int:
    """How many times to repeat the two groups of faces, so that phase 1 fills a GPU's batches as well."""
    return max(1, batch // GROUP_SIZE)


def pairs_for(face_count: int) -> Pairs:
    """Every pair between each two groups. They are so ordered that the first few already use many different faces."""
    pairs = []
    for first_group in range(0, face_count, 2 * GROUP_SIZE):
        second_group = first_group + GROUP_SIZE
        for shift in range(GROUP_SIZE):
            pairs += [(first_group + row, second_group + (row + shift) % GROUP_SIZE) for row in range(GROUP_SIZE)]
    return pairs


@dataclass(frozen=True)
class Timing:
    """Some morphs, and the time that they took."""

    morphs: list[bytes]
    """The PNG files, in the order of their pairs."""
    face_seconds: float
    """The time for phase 1 of one face."""
    morph_seconds: float
    """The time for phase 2 and the PNG encoding of one morph."""

    def rate(self, pairs_per_face: float) -> float:
        """Morphs a second, phase 1 included."""
        return 1 / (self.morph_seconds + 2 * self.face_seconds / pairs_per_face)

    def speedup(self, paper: "Timing", pairs_per_face: float = GROUP_SIZE) -> float:
        """The ratio to the rate of the paper's procedure, which inverts both faces for every pair."""
        return self.rate(pairs_per_face) / paper.rate(1)


def time_morphs(
    morpher: TwoPhase, faces: InvertedFaces, pairs: Pairs, batch: int, progress: Progress = lambda _: None
) -> tuple[list[bytes], float]:
    """Runs phase 2. Returns the PNG files, and the seconds that each took."""
    device = faces.latents.device
    files: list[Future[bytes]] = []
    start = now(device)
    with ThreadPoolExecutor(1) as png_encoder:
        for batch_pairs in torch.tensor(pairs, device=device).split(batch):
            morphs = morpher.morph(faces[batch_pairs[:, 0]], faces[batch_pairs[:, 1]])
            files += [png_encoder.submit(png.encode_morph, image) for image in png.to_uint8(morphs).cpu()]
            progress(len(batch_pairs))
    return [file.result() for file in files], (now(device) - start) / len(pairs)


def time_both_phases(
    morpher: TwoPhase, masters: Tensor, pairs: Pairs, batch: int, progress: Progress = lambda _: None
) -> tuple[Timing, InvertedFaces]:
    """Inverts each of the master crops once, then morphs the pairs."""
    start = now(masters.device)
    faces = InvertedFaces.join([morpher.invert(batch_masters) for batch_masters in masters.split(batch)])
    face_seconds = (now(masters.device) - start) / len(masters)
    morphs, morph_seconds = time_morphs(morpher, faces, pairs, batch, progress)
    return Timing(morphs, face_seconds, morph_seconds), faces


def time_paper(morpher: TwoPhase, masters: Tensor, pairs: Pairs, progress: Progress = lambda _: None) -> Timing:
    """Morphs one pair at a time, each with both its faces inverted afresh."""
    timings = [time_both_phases(morpher, masters[list(pair)], [(0, 1)], 1, progress)[0] for pair in pairs]
    return Timing(
        morphs=[timing.morphs[0] for timing in timings],
        face_seconds=sum(timing.face_seconds for timing in timings) / len(pairs),
        morph_seconds=sum(timing.morph_seconds for timing in timings) / len(pairs),
    )


def worst_cases_of(morpher: TwoPhase, masters: Tensor, pairs: Pairs) -> list[Tensor]:
    """The pairs' worst cases, by the plain float32 networks."""
    rows_a, rows_b = torch.tensor(pairs).T
    return morpher.worst_cases(morpher.embed(masters[rows_a]), morpher.embed(masters[rows_b]))


def matmul_share(morpher: TwoPhase, timing: Timing, masters: Tensor) -> float:
    """The networks' arithmetic a second, as a share of what large matrix products reach in the same precision.

    An input gradient counts as much as the forward pass, and upsampling counts as fused, which is the least work.
    """
    decoder = copy.deepcopy(morpher.generator.decode).double()
    assert isinstance(decoder, Frozen)
    fused_decoder = decoder.fast(torch.float64)
    latent = morpher.generator.encode(morpher.encoder_input(masters[:1])).double()
    with FlopCounterMode(display=False) as counter:
        image = fused_decoder(latent).to(masters.dtype)
        for system in morpher.systems:
            system(image, morpher.view)
    passes_per_morph = morpher.search.morph_passes + 2 * morpher.search.face_passes / GROUP_SIZE
    operations_per_second = 2 * counter.get_total_flops() * passes_per_morph * timing.rate(GROUP_SIZE)
    return operations_per_second / matmul_rate(getattr(torch, morpher.search.precision), masters.device)


def matmul_rate(dtype: torch.dtype, device: torch.device) -> float:
    """The most operations a second that a large matrix product reaches.

    A 1×1 convolution is the same product, and on some processors the faster one, so both are tried.
    """
    side = 8192 if device.type == "cuda" else 1024
    left, right = torch.randn(2, side, side, device=device).to(dtype)
    left_as_images = left.view(16, -1, 8, side).permute(0, 3, 1, 2)
    right_as_kernel = right.view(side, side, 1, 1)
    seconds = []
    for _ in range(10):
        for product in (lambda: left @ right, lambda: F.conv2d(left_as_images, right_as_kernel)):
            start = now(device)
            product()
            seconds.append(now(device) - start)
    return 2 * side**3 / min(seconds)
