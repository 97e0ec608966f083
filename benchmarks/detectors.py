"""Whether varied morphs train better detectors, on FRLL: python -m benchmarks.detectors FRLL SYNTHETIC WS

It morphs random pairs of every split by each method, and trains and tests the reference detectors on them.
Run again, it does only what is missing. It can share its workspace with benchmarks.methods.
"""

from dataclasses import replace

from benchmarks.methods import PAIRS, RUN_HERE, SMALL, parser_of_folders, prepare_and_train
from raymorph.stages.cluster import shared_cluster
from raymorph.stages.detect import detect
from raymorph.stages.generate import generate
from raymorph.stages.generate.naming import set_up
from raymorph.stages.pairs import pairs
from raymorph.workspace.workspace import Workspace

PAIR_SETS = {
    "random-train": replace(SMALL.pairs, choose="random", split="train", count=100),
    "random-validation": replace(SMALL.pairs, choose="random", split="validation", count=60),
    "random": replace(SMALL.pairs, choose="random", split="test", count=PAIRS["random"]),
}


def main() -> None:
    parser = parser_of_folders(__doc__)
    parser.add_argument("--methods", nargs="+", default=RUN_HERE, help="The morphing methods to compare.")
    arguments = parser.parse_args()
    workspace = arguments.workspace
    methods = tuple(arguments.methods)
    generate_settings = replace(SMALL.generate, method=methods)
    with shared_cluster():
        prepare_and_train(arguments.frll, arguments.synthetic, workspace, methods)
        for name, pair_settings in PAIR_SETS.items():
            pairs(workspace, replace(pair_settings, name=name))
            generate(workspace, replace(generate_settings, pairs=name))
        # The workspace may hold other runs of these methods, so the detectors are given the runs' own names.
        run_names = tuple(run.name for _, run in set_up(Workspace.open(workspace), generate_settings))
        print(detect(workspace, replace(SMALL.detect, methods=run_names, pairs=tuple(PAIR_SETS))))


if __name__ == "__main__":
    main()
