"""Whether varied morphs train better detectors, on FRLL: python -m benchmarks.detectors FRLL SYNTHETIC WS"""

from dataclasses import replace

import tyro

from benchmarks.methods import PAIRS, RUN_HERE, SMALL, prepare_and_train
from raymorph.morphing.methods import one_each
from raymorph.stages.cluster import shared_cluster
from raymorph.stages.detect import detect
from raymorph.stages.generate import generate
from raymorph.stages.generate.setup import set_up
from raymorph.stages.pairs import pairs
from raymorph.workspace.workspace import Workspace

PAIR_SETS = {
    "random-train": replace(SMALL.pairs, choose="random", split="train", count=100),
    "random-validation": replace(SMALL.pairs, choose="random", split="validation", count=60),
    "random": replace(SMALL.pairs, choose="random", split="test", count=PAIRS["random"]),
}


def main(
    frll: tyro.conf.Positional[str],
    synthetic: tyro.conf.Positional[str],
    workspace: tyro.conf.Positional[str],
    methods: tuple[str, ...] = RUN_HERE,
) -> None:
    """Morphs random pairs of every split by each method, and trains and tests the reference detectors on them.

    Run again, it does only what is missing. It can share its workspace with benchmarks.methods.

    Args:
        frll: The FRLL photos.
        synthetic: Faces without identities, for training only.
        workspace: Where everything is stored.
        methods: The morphing methods, as `raymorph generate --method` takes them.
    """
    settings = replace(SMALL.generate, method=methods)
    with shared_cluster():
        prepare_and_train(frll, synthetic, workspace, methods)
        for name, pair_settings in PAIR_SETS.items():
            pairs(workspace, replace(pair_settings, name=name))
            generate(workspace, replace(settings, pairs=name))
        # The workspace may hold other runs of these methods, so the detectors are given the runs' own names.
        run_names = []
        for run_settings in one_each(settings):
            _, run = set_up(Workspace.open(workspace), run_settings)
            run_names.append(run.name)
        print(detect(workspace, replace(SMALL.detect, methods=tuple(run_names), pairs=tuple(PAIR_SETS))))


if __name__ == "__main__":
    tyro.cli(main)
