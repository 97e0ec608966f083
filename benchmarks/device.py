"""This machine's GPU, or else its CPU, at the paper's model size: python -m benchmarks.device

It needs PyTorch, torchvision and safetensors, and neither Ray nor a download. It checks the device's results against
the CPU's, exits with 1 if they differ, and then times one pass and whole morphs against the paper's procedure.
"""

import argparse
import copy
import json
import statistics
import sys
from dataclasses import replace
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.seeded import faces, mobilefacenet, wali
from raymorph.compute.hardware import best_device, device_name, now, resolve_precision, tune_process
from raymorph.generators.generator import Generator
from raymorph.generators.snapshot import load_snapshot
from raymorph.morphing import benchmark as timing
from raymorph.morphing.method import Recipe
from raymorph.morphing.methods import default_batch, recorded
from raymorph.morphing.settings import Generate
from raymorph.morphing.two_phase import TwoPhase
from raymorph.recognition.system import System
from raymorph.storage import png
from raymorph.storage.contents import FileContents

MOST = {"embedding": 1e-3, "gradient": 0.05, "search": 0.3, "fast_embedding": 0.3}
"""Relative differences from the CPU's float32: of a pass, of what a short search changes in the picture, and of a pass
in the default precision. A wrong result differs by about 1."""


def method(generator: Generator, system: System, device: torch.device, settings: Generate) -> TwoPhase:
    recipe = replace(Recipe(**(values := recorded(settings))), precision=resolve_precision(values["precision"], device))
    return TwoPhase(copy.deepcopy(generator).to(device), [(copy.deepcopy(system).to(device), 1)], recipe)


def one_pass(method: TwoPhase, latents: Tensor) -> tuple[Tensor, Tensor]:
    latents = latents.detach().requires_grad_()
    embeddings = method.search_systems[0](method.search_decode(latents), method.view)
    distance = (embeddings - F.normalize(torch.ones_like(embeddings))).square().sum()
    return embeddings.detach(), torch.autograd.grad(distance, latents)[0]


def differences(generator: Generator, system: System, fast: TwoPhase) -> dict[str, float]:
    device, cpu, masters = fast.systems[0].mean.device, torch.device("cpu"), faces(12)
    short = Generate(optimiser="fast", precision="float32", face_passes=3, morph_passes=3)
    here, there = (method(generator, system, where, short) for where in (device, cpu))
    latents = generator.encode(there.seen(masters))
    pairs = [(a, a + 6) for a in range(6)]  # A full batch, then a short one that on a GPU replays the first's graph.

    def morphs(method: TwoPhase, where: torch.device) -> Tensor:
        return png.decode(timing.time_method(method, masters.to(where), pairs, batch=4)[0].morphs)

    def apart(own: Tensor, true: Tensor) -> float:
        return ((own.cpu() - true).norm() / true.norm()).item()

    true, start = one_pass(there, latents), morphs(there.spending(3, 0), cpu)
    exact, quick = one_pass(here, latents.to(device)), one_pass(fast, latents.to(device))
    return {
        "embedding": apart(exact[0], true[0]),
        "gradient": apart(exact[1], true[1]),
        "search": apart(morphs(here, device) - start, morphs(there, cpu) - start),
        "fast_embedding": apart(quick[0], true[0]),
    }


def pass_seconds(fast: TwoPhase, plain: TwoPhase, masters: Tensor, batch: int) -> tuple[float, float]:
    """For one sample, eager. The two sides take turns, so that a drift in the machine's speed meets both."""
    latents, seconds = plain.generator.encode(plain.seen(masters[:batch])), ([], [])  # type: ignore[var-annotated]
    for _ in range(12):
        for own, side, batches in zip(seconds, (fast, plain), ([latents], latents[:8].split(1)), strict=True):
            start = now(masters.device)
            for some in batches:
                one_pass(side, some)
            own.append((now(masters.device) - start) / sum(map(len, batches)))
    return statistics.median(seconds[0][2:]), statistics.median(seconds[1][2:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="A WALI's model.safetensors. Default: seeded weights.")
    parser.add_argument("--batch", type=int, help="Default: generate's.")
    parser.add_argument("--precision", choices=("auto", "bfloat16", "float32"), default="auto")
    parser.add_argument("--baseline-pairs", type=int, default=12, help="0 stops after the check and the single pass.")
    given, device = parser.parse_args(), best_device()
    tune_process()
    generator, system = (
        load_snapshot(FileContents.read(given.model)).generator if given.model else wali(),
        mobilefacenet(),
    )
    ours, papers = Generate(optimiser="fast", precision=given.precision), Generate(optimiser="paper")
    fast, plain = (method(generator, system, device, own) for own in (ours, papers))
    batch = given.batch or default_batch(device.type == "cuda", generator.size)
    print(json.dumps({"hardware": device_name(device), "precision": fast.recipe.precision, "batch": batch}), flush=True)

    found = differences(generator, system, fast)
    print(json.dumps({"differences_from_the_cpu": found}), flush=True)
    if not all(found[name] <= most for name, most in MOST.items()):
        sys.exit(f"This device does not give the CPU's results: the limits are {MOST}.")

    masters = faces(2 * timing.SIDE * timing.copies(batch)).to(device)
    quick, slow = pass_seconds(fast, plain, masters, batch)
    print(json.dumps({"pass_ms": 1e3 * quick, "baseline_pass_ms": 1e3 * slow, "speedup": slow / quick}), flush=True)
    if count := given.baseline_pairs:
        fast.warm_up(masters[:batch])
        pairs = timing.paired(len(masters))
        made, _ = timing.time_method(fast, masters, pairs, batch)
        baseline = timing.time_paper(plain, masters, pairs[:count])
        targets = timing.targets(plain, masters, pairs[:count])
        own, reference = (
            plain.loss(png.decode(timed.morphs[:count]).to(device), targets).mean().item() for timed in (made, baseline)
        )
        rates = {"morphs_per_second": made.rate(timing.SIDE), "baseline_morphs_per_second": baseline.rate(1)}
        ratios = {"speedup": made.speedup(baseline), "loss_ratio": own / reference}
        print(json.dumps(rates | ratios | {"matmul_share": timing.matmul_share(fast, made, masters)}))


if __name__ == "__main__":
    main()
