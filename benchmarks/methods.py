"""WALI's Table 3 on FRLL's test subjects, from the photos: python -m benchmarks.methods FRLL SYNTHETIC WS

Run again, it does only what is missing. morcode-plus runs three times, leaving out each FR system in turn.
"""

import argparse
import json
from dataclasses import replace

import torch

from raymorph.families.family import Family
from raymorph.families.vqgan import VQGAN
from raymorph.morphing.methods import METHODS
from raymorph.presets import PRESETS
from raymorph.recognition.catalog import find_system
from raymorph.recognition.system import similarity
from raymorph.stages.cluster import shared_cluster
from raymorph.stages.embeddings.reading import load_for_scoring
from raymorph.stages.evaluate import evaluate
from raymorph.stages.generate import generate
from raymorph.stages.pairs import pairs
from raymorph.stages.prepare import prepare
from raymorph.stages.train import train
from raymorph.storage import png
from raymorph.views import MASTER, cut
from raymorph.workspace.model_choice import find_model
from raymorph.workspace.workspace import Workspace

SMALL = PRESETS["small"]
SYSTEMS = ("dlib", "mobilefacenet", "sface")
RUN_HERE = ("wali", "landmark", "morcode", "morcode-plus")  # those that need no published generator
PAIRS = {"similar": 48, "random": 200}


def reconstructions(workspace: Workspace) -> dict[str, object]:
    """How well the VQGAN reconstructs both photos of each test subject. Each is matched with the subject's other."""
    vqgan = find_model(workspace, None, VQGAN).load()
    assert vqgan.quantise is not None
    faces = sorted((face for face in workspace.faces() if face.split == "test"), key=lambda face: face.subject)
    masters = png.decode(workspace.images(faces))
    other_photo = torch.arange(len(faces)) ^ 1
    images = png.to_uint8(cut(masters, MASTER, vqgan.view, vqgan.size)) / 255
    codes = vqgan.quantise(vqgan.encode(images))
    decoded = png.to_uint8(vqgan.decode(codes)) / 255

    threshold_rows = (row for row in workspace.rows("metrics") if row["metric"] == "threshold")
    thresholds = {row["system"]: row["value"] for row in threshold_rows if row["fmr"] == SMALL.evaluate.fmrs()[0]}
    matched = {}
    for name in SYSTEMS:
        system = load_for_scoring(find_system(name)).cpu()
        scores = similarity(system(decoded, vqgan.view), system(masters, MASTER)[other_photo], system.comparator)
        threshold = thresholds[name] if system.comparator == "cosine" else -thresholds[name]
        matched[name] = int((scores > threshold).sum())
    psnr = -10 * (decoded - images).square().mean((1, 2, 3)).log10()
    codes_used = len(codes.movedim(1, -1).flatten(0, 2).unique(dim=0))
    return {"photos": len(faces), "psnr": psnr.mean().item(), "matched": matched, "codes_used": codes_used}


def families_of(methods: tuple[str, ...]) -> list[Family]:
    families = [METHODS[method].family for method in methods if method in METHODS]
    return [family for family in families if family]


def prepare_and_train(
    frll: str, synthetic: str, workspace: str, methods: tuple[str, ...], preset: str = "small"
) -> None:
    """Prepares both sets of photos, and trains the methods' generators."""
    settings = PRESETS[preset]
    prepare(frll, workspace, replace(settings.prepare, layout="frll"), preset)
    prepare(synthetic, workspace, replace(settings.prepare, training_only=True), preset)
    for section in dict.fromkeys(family.training.section for family in families_of(methods) if family.training):
        train(workspace, getattr(settings, section))


def choose_pairs(workspace: str) -> None:
    for choice, count in PAIRS.items():
        pairs(workspace, replace(SMALL.pairs, choose=choice, count=count))  # type: ignore[arg-type]


def parser_of_folders(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("frll", help="The FRLL photos.")
    parser.add_argument("synthetic", help="Faces without identities, for training only.")
    parser.add_argument("workspace", help="Where everything is stored.")
    return parser


def main() -> None:
    parser = parser_of_folders(__doc__)
    parser.add_argument("--methods", nargs="+", default=RUN_HERE, help="As for generate.")
    arguments = parser.parse_args()
    workspace = arguments.workspace
    methods = tuple(arguments.methods)
    with shared_cluster():
        prepare_and_train(arguments.frll, arguments.synthetic, workspace, methods)
        choose_pairs(workspace)
        for choice in PAIRS:
            generate(workspace, replace(SMALL.generate, method=methods, pairs=choice))
            for left_out in SYSTEMS if "morcode-plus" in methods else ():
                systems = tuple(name for name in SYSTEMS if name != left_out)
                generate(workspace, replace(SMALL.generate, method="morcode-plus", pairs=choice, systems=systems))
        print(evaluate(workspace, replace(SMALL.evaluate, systems=SYSTEMS)))
    if VQGAN in families_of(methods):
        print(json.dumps(reconstructions(Workspace.open(workspace))))


if __name__ == "__main__":
    main()
