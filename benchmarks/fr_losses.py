"""WALI's Table 2 in small, fine-tuning with and without the FR losses: python -m benchmarks.fr_losses FRLL SYNTHETIC WS

The two models share their seed and their baseline stage. Each morphs the pairs unoptimised, and by default. It can
share the workspace of benchmarks.methods. The report has the intervals.
"""

from dataclasses import replace
from typing import Any

from benchmarks.methods import PAIRS, SYSTEMS, choose_pairs, parser_of_folders, prepare_and_train
from raymorph.presets import PRESETS
from raymorph.stages.cluster import shared_cluster
from raymorph.stages.evaluate import evaluate
from raymorph.stages.generate import generate
from raymorph.stages.train import train


def main() -> None:
    parser = parser_of_folders(__doc__)
    parser.add_argument("--preset", choices=("small", "long"), default="small")
    arguments = parser.parse_args()
    workspace = arguments.workspace
    settings = PRESETS[arguments.preset]
    without_fr = replace(settings.train, name="without-fr", systems=())
    methods = tuple(f"wali={model.name}" for model in (settings.train, without_fr))
    optimised: Any = replace(settings.generate, method=methods)
    with shared_cluster():
        prepare_and_train(arguments.frll, arguments.synthetic, workspace, ("wali",), arguments.preset)
        train(workspace, without_fr)
        choose_pairs(workspace)
        for choice in PAIRS:
            generate(workspace, replace(optimised, pairs=choice, face_passes=0, morph_passes=0))
            generate(workspace, replace(optimised, pairs=choice))
        print(evaluate(workspace, replace(settings.evaluate, systems=SYSTEMS)))


if __name__ == "__main__":
    main()
