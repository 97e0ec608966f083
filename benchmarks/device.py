"""This machine's GPU, or else its CPU, at the paper's model size: python -m benchmarks.device

It needs PyTorch, torchvision and safetensors, and neither Ray nor a download. It checks the device's results against
the CPU's, exits with 1 if they differ, and then times one pass and whole morphs against the paper's procedure.
To stand in for a processor without bfloat16, set ONEDNN_MAX_CPU_ISA=AVX2 and ATEN_CPU_CAPABILITY=avx2, and give
--precision float32.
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

from benchmarks import seeded
from raymorph.compute.hardware import best_device, device_name, now, resolve_precision, tune_process
from raymorph.families.snapshot import load_snapshot
from raymorph.families.wali import FLAT
from raymorph.generators.generator import Generator
from raymorph.morphing import benchmark
from raymorph.morphing.benchmark import GROUP_SIZE
from raymorph.morphing.method import Context
from raymorph.morphing.methods.wali import Wali, WaliSettings
from raymorph.morphing.morpher import default_batch
from raymorph.morphing.two_phase import Search, TwoPhase
from raymorph.morphing.two_phase_method import search_of
from raymorph.recognition.system import System
from raymorph.storage import png
from raymorph.storage.contents import FileContents

CPU = torch.device("cpu")
MAX_DIFFERENCES = {"embedding": 1e-3, "gradient": 0.05, "search": 0.3, "fast_embedding": 0.3}
"""The limits on relative differences from the CPU's float32: of a pass, of what a short search changes in the picture,
and of a pass in the default precision. A wrong result differs by about 1."""


def default_search(optimiser: str, precision: str, layout: str | None) -> Search:
    """What `generate --method wali` runs with this optimiser."""
    (recipe,) = Wali().recipes(WaliSettings(), Context(optimiser=optimiser, precision=precision, layout=layout))
    return search_of(recipe)


def morpher_on(device: torch.device, generator: Generator, system: System, search: Search) -> TwoPhase:
    return TwoPhase(copy.deepcopy(generator).to(device), [(copy.deepcopy(system).to(device), 1)], search)


def one_pass(morpher: TwoPhase, latents: Tensor) -> tuple[Tensor, Tensor]:
    """The embeddings of the latents' images, and the gradient of their distance to a fixed target."""
    latents = latents.detach().requires_grad_()
    embeddings = morpher.search_systems[0](morpher.search_decode(latents), morpher.view)
    distance = (embeddings - F.normalize(torch.ones_like(embeddings))).square().sum()
    (gradient,) = torch.autograd.grad(distance, latents)
    return embeddings.detach(), gradient


def relative_difference(result: Tensor, reference: Tensor) -> float:
    return ((result.cpu() - reference).norm() / reference.norm()).item()


def differences_from_cpu(generator: Generator, system: System, fast: TwoPhase) -> dict[str, float]:
    device = fast.systems[0].mean.device
    short_search = replace(fast.search, precision="float32", face_passes=3, morph_passes=3)
    on_device = morpher_on(device, generator, system, short_search)
    on_cpu = morpher_on(CPU, generator, system, short_search)
    masters = seeded.faces(12)
    pairs = [(a, a + 6) for a in range(6)]  # A full batch, then a short one that on a GPU replays the first's graph.

    def morphs(morpher: TwoPhase, its_device: torch.device) -> Tensor:
        timing, _ = benchmark.time_both_phases(morpher, masters.to(its_device), pairs, batch=4)
        return png.decode(timing.morphs)

    latents = generator.encode(on_cpu.encoder_input(masters))
    true_embeddings, true_gradient = one_pass(on_cpu, latents)
    embeddings, gradient = one_pass(on_device, latents.to(device))
    fast_embeddings, _ = one_pass(fast, latents.to(device))
    unoptimised = morphs(on_cpu.with_passes(3, 0), CPU)
    return {
        "embedding": relative_difference(embeddings, true_embeddings),
        "gradient": relative_difference(gradient, true_gradient),
        "search": relative_difference(morphs(on_device, device) - unoptimised, morphs(on_cpu, CPU) - unoptimised),
        "fast_embedding": relative_difference(fast_embeddings, true_embeddings),
    }


def time_one_pass(fast: TwoPhase, paper: TwoPhase, masters: Tensor) -> dict[str, float]:
    """One eager pass of one sample. The two sides take turns, so that a drift in the machine's speed meets both."""
    latents = paper.generator.encode(paper.encoder_input(masters))

    def milliseconds(morpher: TwoPhase, batches: tuple[Tensor, ...]) -> float:
        start = now(masters.device)
        for batch in batches:
            one_pass(morpher, batch)
        return 1e3 * (now(masters.device) - start) / sum(map(len, batches))

    rounds = [(milliseconds(fast, (latents,)), milliseconds(paper, latents[:8].split(1))) for _ in range(12)]
    after_warming_up = rounds[2:]
    ours, baseline = (statistics.median(times) for times in zip(*after_warming_up, strict=True))
    return {"pass_ms": ours, "baseline_pass_ms": baseline, "speedup": baseline / ours}


def time_whole_morphs(fast: TwoPhase, paper: TwoPhase, masters: Tensor, batch: int, count: int) -> dict[str, float]:
    """The rates of both sides, and how their distances to the worst case compare on the baseline's `count` pairs."""
    start = now(masters.device)
    fast.warm_up(masters[:batch])
    warm_up_seconds = now(masters.device) - start
    pairs = benchmark.pairs_for(len(masters))
    ours, _ = benchmark.time_both_phases(fast, masters, pairs, batch)
    baseline = benchmark.time_paper(paper, masters, pairs[:count])
    worst_cases = benchmark.worst_cases_of(paper, masters, pairs[:count])

    def mean_loss(timing: benchmark.Timing) -> float:
        return paper.loss(png.decode(timing.morphs[:count]).to(masters.device), worst_cases).mean().item()

    return {
        "morphs_per_second": ours.rate(GROUP_SIZE),
        "baseline_morphs_per_second": baseline.rate(1),
        "speedup": ours.speedup(baseline),
        "loss_ratio": mean_loss(ours) / mean_loss(baseline),
        "matmul_share": benchmark.matmul_share(fast, ours, masters),
        "warm_up_seconds": warm_up_seconds,
    }


def show(figures: dict) -> None:
    print(json.dumps(figures), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="A WALI's model.safetensors. Default: seeded weights.")
    parser.add_argument("--batch", type=int, help="Default: generate's.")
    parser.add_argument("--precision", choices=("auto", "bfloat16", "float32"), default="auto")
    parser.add_argument("--baseline-pairs", type=int, default=12, help="0 stops after the check and the single pass.")
    arguments = parser.parse_args()
    device = best_device()
    tune_process()

    snapshot = load_snapshot(FileContents.read(arguments.model)) if arguments.model else None
    generator = snapshot.generator if snapshot else seeded.wali()
    layout = snapshot.layout if snapshot else FLAT
    system = seeded.mobilefacenet()
    precision = resolve_precision(arguments.precision, device)
    fast = morpher_on(device, generator, system, default_search("fast", precision, layout))
    paper = morpher_on(device, generator, system, default_search("paper", precision, layout))
    batch = arguments.batch or default_batch(device.type == "cuda", generator.size)
    show({"hardware": device_name(device), "precision": precision, "batch": batch})

    differences = differences_from_cpu(generator, system, fast)
    show({"differences_from_the_cpu": differences})
    if not all(differences[name] <= most for name, most in MAX_DIFFERENCES.items()):
        sys.exit(f"This device does not give the CPU's results: the limits are {MAX_DIFFERENCES}.")

    masters = seeded.faces(2 * GROUP_SIZE * benchmark.copies_needed(batch)).to(device)
    show(time_one_pass(fast, paper, masters[:batch]))
    if arguments.baseline_pairs:
        show(time_whole_morphs(fast, paper, masters, batch, arguments.baseline_pairs))


if __name__ == "__main__":
    main()
