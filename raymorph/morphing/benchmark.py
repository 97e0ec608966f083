"""Timing a method against the paper's procedure, in one process. It needs neither Ray nor a workspace."""

import copy
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from raymorph.compute.hardware import now
from raymorph.compute.layers import Frozen
from raymorph.morphing.method import Inverted
from raymorph.morphing.two_phase import TwoPhase
from raymorph.storage import png

SIDE = 20
"""The faces are groups of this many. Each is paired with all of the next group, so it is in 20 pairs."""

Pairs = Sequence[tuple[int, int]]
Progress = Callable[[int], object]


def copies(batch: int) -> int:
    """How often to take two groups, so that phase 1 fills a GPU's batches as well."""
    return max(1, batch // SIDE)


def paired(faces: int) -> Pairs:
    """In an order whose every beginning spreads over the first two groups."""
    groups, places = range(0, faces, 2 * SIDE), range(SIDE)
    return [(group + a, group + SIDE + (a + shift) % SIDE) for group in groups for shift in places for a in places]


@dataclass(frozen=True)
class Timing:
    morphs: list[bytes]
    """PNG files, in the order of their pairs."""
    face_seconds: float
    """Phase 1 of one face."""
    morph_seconds: float
    """Phase 2 and PNG encoding of one morph."""

    def rate(self, pairs_per_face: float) -> float:
        """Morphs a second, phase 1 included."""
        return 1 / (self.morph_seconds + 2 * self.face_seconds / pairs_per_face)

    def speedup(self, paper: "Timing", pairs_per_face: float = SIDE) -> float:
        """The paper's procedure inverts both faces for every pair."""
        return self.rate(pairs_per_face) / paper.rate(1)


def time_morphs(
    method: TwoPhase, faces: Inverted, pairs: Pairs, batch: int, progress: Progress = lambda _: None
) -> tuple[list[bytes], float]:
    """The PNG files, and the seconds for each."""
    device, files = faces.latents.device, list[Future[bytes]]()
    start = now(device)
    with ThreadPoolExecutor(1) as encoder:
        for some in torch.tensor(pairs, device=device).split(batch):
            images = png.to_bytes(method.morph(faces[some[:, 0]], faces[some[:, 1]])).cpu()
            files += [encoder.submit(png.encode_morph, image) for image in images]
            progress(len(some))
    return [file.result() for file in files], (now(device) - start) / len(pairs)


def time_method(
    method: TwoPhase, masters: Tensor, pairs: Pairs, batch: int, progress: Progress = lambda _: None
) -> tuple[Timing, Inverted]:
    """Inverts each of the masters once, then morphs the pairs."""
    start = now(masters.device)
    faces = Inverted.join([method.invert(some) for some in masters.split(batch)])
    face_seconds = (now(masters.device) - start) / len(masters)
    morphs, morph_seconds = time_morphs(method, faces, pairs, batch, progress)
    return Timing(morphs, face_seconds, morph_seconds), faces


def time_paper(method: TwoPhase, masters: Tensor, pairs: Pairs, progress: Progress = lambda _: None) -> Timing:
    """One pair at a time, each with both its faces inverted afresh."""
    each = [time_method(method, masters[list(pair)], [(0, 1)], 1, progress)[0] for pair in pairs]
    return Timing(
        [timed.morphs[0] for timed in each],
        sum(timed.face_seconds for timed in each) / len(pairs),
        sum(timed.morph_seconds for timed in each) / len(pairs),
    )


def targets(plain: TwoPhase, masters: Tensor, pairs: Pairs) -> list[Tensor]:
    """The worst cases, by the plain float32 networks."""
    a, b = (plain.embeddings(masters[ends]) for ends in torch.tensor(pairs).T)
    return plain.worst_cases(a, b)


def matmul_share(method: TwoPhase, timed: Timing, masters: Tensor) -> float:
    """The networks' arithmetic in `timed` as a share of what large matrix products reach in the same precision.

    An input gradient counts as much as the forward pass, and upsampling as fused, which is the least work.
    """
    decode = copy.deepcopy(method.generator.decode).double()
    assert isinstance(decode, Frozen)
    decode, latent = decode.fast(torch.float64), method.generator.encode(method.seen(masters[:1])).double()
    with FlopCounterMode(display=False) as counter:
        image = decode(latent).to(masters.dtype)
        for system in method.systems:
            system(image, method.view)
    passes = method.recipe.morph_passes + 2 * method.recipe.face_passes / SIDE
    reached = 2 * counter.get_total_flops() * passes * timed.rate(SIDE)
    return reached / matmul_rate(getattr(torch, method.recipe.precision), masters.device)


def matmul_rate(dtype: torch.dtype, device: torch.device) -> float:
    """Operations a second at best. A 1×1 convolution is the same product, and on some processors the faster one."""
    side, seconds = 8192 if device.type == "cuda" else 1024, []
    left, right = torch.randn(2, side, side, device=device).to(dtype)
    grid, kernel = left.view(16, -1, 8, side).permute(0, 3, 1, 2), right.view(side, side, 1, 1)
    for product in (lambda: left @ right, lambda: F.conv2d(grid, kernel)) * 10:
        start = now(device)
        product()
        seconds.append(now(device) - start)
    return 2 * side**3 / min(seconds)
