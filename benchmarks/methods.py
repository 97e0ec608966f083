"""WALI's Table 3 on FRLL's test subjects, from the photos: python -m benchmarks.methods FRLL SYNTHETIC WS"""

import json
from dataclasses import replace

import torch
import tyro

from raymorph.morphing.methods import METHODS
from raymorph.presets import PRESETS
from raymorph.recognition.catalog import find_system
from raymorph.recognition.system import similarity
from raymorph.stages.cluster import shared_cluster
from raymorph.stages.embeddings.reading import scorer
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
    """Of both photos of each test subject by the VQGAN. Each is matched against its subject's other photo."""
    vqgan = find_model(workspace, None, "VQGAN").load()
    faces = sorted((face for face in workspace.faces() if face.split == "test"), key=lambda face: face.subject)
    masters, other = png.decode(workspace.images(faces)), torch.arange(len(faces)) ^ 1
    images = png.to_bytes(cut(masters, MASTER, vqgan.view, vqgan.size)) / 255
    assert vqgan.quantise is not None
    codes = vqgan.quantise(vqgan.encode(images))
    made, matched = png.to_bytes(vqgan.decode(codes)) / 255, {}
    thresholds = (row for row in workspace.rows("metrics") if row["metric"] == "threshold")
    limits = {row["system"]: row["value"] for row in thresholds if row["fmr"] == SMALL.evaluate.fmrs()[0]}
    for name in SYSTEMS:
        system = scorer(find_system(name)).cpu()
        scores = similarity(system(made, vqgan.view), system(masters, MASTER)[other], system.comparator)
        matched[name] = int((scores > (limits[name] if system.comparator == "cosine" else -limits[name])).sum())
    psnr = -10 * (made - images).square().mean((1, 2, 3)).log10()
    used = len(codes.movedim(1, -1).flatten(0, 2).unique(dim=0))
    return {"photos": len(faces), "psnr": psnr.mean().item(), "matched": matched, "codes_used": used}


def prepare_and_train(
    frll: str, synthetic: str, workspace: str, methods: tuple[str, ...], preset: str = "small"
) -> set[str | None]:
    """Returns the families of the methods' generators."""
    chosen = PRESETS[preset]
    prepare(frll, workspace, replace(chosen.prepare, layout="frll"), preset)
    prepare(synthetic, workspace, replace(chosen.prepare, training_only=True), preset)
    families = {METHODS[method].family for method in methods if method in METHODS}
    for settings in (own for family, own in (("WALI", chosen.train), ("VQGAN", chosen.vqgan)) if family in families):
        train(workspace, settings)
    return families


def choose_pairs(workspace: str) -> None:
    for choice, count in PAIRS.items():
        pairs(workspace, replace(SMALL.pairs, choose=choice, count=count))  # type: ignore[arg-type]


def main(
    frll: tyro.conf.Positional[str],
    synthetic: tyro.conf.Positional[str],
    workspace: tyro.conf.Positional[str],
    methods: tuple[str, ...] = RUN_HERE,
) -> None:
    """Run again, it does only what is missing.

    Args:
        frll: The FRLL photos.
        synthetic: Faces without identities, for training only.
        workspace: Where everything is stored.
        methods: As for generate. morcode-plus runs three times, leaving out each FR system in turn.
    """
    with shared_cluster():
        families = prepare_and_train(frll, synthetic, workspace, methods)
        choose_pairs(workspace)
        for choice in PAIRS:
            generate(workspace, replace(SMALL.generate, method=methods, pairs=choice))
            for left_out in SYSTEMS if "morcode-plus" in methods else ():
                systems = tuple(name for name in SYSTEMS if name != left_out)
                generate(workspace, replace(SMALL.generate, method="morcode-plus", pairs=choice, systems=systems))
        print(evaluate(workspace, replace(SMALL.evaluate, systems=SYSTEMS)))
    if "VQGAN" in families:
        print(json.dumps(reconstructions(Workspace.open(workspace))))


if __name__ == "__main__":
    tyro.cli(main)
