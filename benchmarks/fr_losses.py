"""WALI's Table 2 in small, fine-tuning with and without the FR losses: python -m benchmarks.fr_losses FRLL SYNTHETIC WS

The two models share their seed and their baseline stage. Each morphs the pairs unoptimised, and by default.
"""

from dataclasses import replace
from typing import Literal

import tyro

from benchmarks.methods import PAIRS, SYSTEMS, choose_pairs, prepare_and_train
from raymorph.presets import PRESETS
from raymorph.stages.cluster import shared_cluster
from raymorph.stages.evaluate import evaluate
from raymorph.stages.generate import generate
from raymorph.stages.train import train


def main(
    frll: tyro.conf.Positional[str],
    synthetic: tyro.conf.Positional[str],
    workspace: tyro.conf.Positional[str],
    preset: Literal["small", "long"] = "small",
) -> None:
    """The arguments are those of benchmarks.methods, whose workspace it can share. The report has the intervals."""
    chosen = PRESETS[preset]
    without = replace(chosen.train, name="without-fr", systems=())
    optimised = replace(chosen.generate, method=tuple(f"wali={model.name}" for model in (chosen.train, without)))
    with shared_cluster():
        prepare_and_train(frll, synthetic, workspace, ("wali",), preset)
        train(workspace, without)
        choose_pairs(workspace)
        for choice in PAIRS:
            generate(workspace, replace(optimised, pairs=choice, face_passes=0, morph_passes=0))
            generate(workspace, replace(optimised, pairs=choice))
        print(evaluate(workspace, replace(chosen.evaluate, systems=SYSTEMS)))


if __name__ == "__main__":
    tyro.cli(main)
