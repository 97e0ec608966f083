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

SETS = {"random-train": ("train", 100), "random-validation": ("validation", 60), "random": ("test", PAIRS["random"])}


def main(
    frll: tyro.conf.Positional[str],
    synthetic: tyro.conf.Positional[str],
    workspace: tyro.conf.Positional[str],
    methods: tuple[str, ...] = RUN_HERE,
) -> None:
    """Run again, it does only what is missing. It can share its workspace with benchmarks.methods.

    Args:
        frll: The FRLL photos.
        synthetic: Faces without identities, for training only.
        workspace: Where everything is stored.
        methods: As for generate.
    """
    settings = replace(SMALL.generate, method=methods)
    with shared_cluster():
        prepare_and_train(frll, synthetic, workspace, methods)
        for name, (split, count) in SETS.items():
            pairs(workspace, replace(SMALL.pairs, choose="random", count=count, split=split, name=name))  # type: ignore[arg-type]
            generate(workspace, replace(settings, pairs=name))
        runs = tuple(set_up(Workspace.open(workspace), one)[1].name for one in one_each(settings))
        print(detect(workspace, replace(SMALL.detect, methods=runs, pairs=tuple(SETS))))


if __name__ == "__main__":
    tyro.cli(main)
