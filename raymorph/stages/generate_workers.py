"""The two phases as Ray Data actors run them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from raymorph import png
from raymorph.faces.labels import Face
from raymorph.generators.snapshot import load_snapshot
from raymorph.hardware import best_device
from raymorph.hashing import digest
from raymorph.morphing.two_phase import Inverted, Recipe, TwoPhase
from raymorph.recognition.catalog import Installed
from raymorph.stages.shards import chunks
from raymorph.workspace import files
from raymorph.workspace.runs import Run
from raymorph.workspace.tables import FAILURES, LATENTS, MORPHS, parquet_bytes
from raymorph.workspace.workspace import Workspace

BLEND = 0.5


@dataclass(frozen=True)
class Setup:
    """What both phases need, before any network is loaded."""

    workspace: Workspace
    model: Path
    systems: list[tuple[Installed, float]]
    recipe: Recipe
    batch: int

    def method(self) -> TwoPhase:
        device = best_device()
        systems = [(system.load().to(device), weight) for system, weight in self.systems]
        return TwoPhase(load_snapshot(self.model).generator.to(device), systems, self.recipe)


class Inverter:
    def __init__(self, setup: Setup, key: str) -> None:
        self.setup, self.key, self.method = setup, key, setup.method()

    def __call__(self, shard: Sequence[Face]) -> None:
        workspace, rows = self.setup.workspace, []
        for faces in chunks(shard, self.setup.batch):
            inverted = self.method.invert(png.decode(workspace.images(faces)).to(best_device()))
            embeddings = zip(*(own.tolist() for own in inverted.embeddings), strict=True)
            rows += [
                {"face_id": face.face_id, "key": self.key, "latent": latent, "embeddings": list(own)}
                for face, latent, own in zip(faces, inverted.latents.tolist(), embeddings, strict=True)
            ]
        files.put_once(workspace.per_face_part("latents", self.key, shard), parquet_bytes(LATENTS, rows))


@dataclass(frozen=True)
class MorphShard:
    name: str
    pair_set: str
    pairs: np.ndarray
    """(N, 2) places in the Morpher's faces."""

    def __len__(self) -> int:
        return len(self.pairs)


class Morpher:
    def __init__(self, setup: Setup, run: Run, faces: Sequence[Face], vectors: Sequence[np.ndarray]) -> None:
        """`vectors` is the faces' latents, then their embeddings for each system."""
        self.setup, self.run, self.faces, self.vectors, self.method = setup, run, faces, vectors, setup.method()

    def __call__(self, shard: MorphShard) -> None:
        morphs, failures = [], []
        for start in range(0, len(shard), self.setup.batch):
            pairs = shard.pairs[start : start + self.setup.batch]
            images = self.method.morph(self._inverted(pairs[:, 0]), self._inverted(pairs[:, 1])).cpu()
            for (a, b), image in zip(pairs, images, strict=True):
                row = self._row(shard.pair_set, self.faces[a], self.faces[b])
                if image.isfinite().all():
                    text = {key: str(row[key]) for key in ("morph_id", "run", "method")}
                    morphs.append(row | {"image": png.encode_morph(image, **text)})
                else:
                    failures.append(row | {"reason": "the optimisation diverged: its loss is not finite"})
        workspace = self.setup.workspace
        files.replace(workspace.part("failures", shard.name), parquet_bytes(FAILURES, failures))
        files.put_once(workspace.part("morphs", shard.name), parquet_bytes(MORPHS, morphs))

    def _inverted(self, places: np.ndarray) -> Inverted:
        latents, *embeddings = (torch.tensor(vectors[places], device=best_device()) for vectors in self.vectors)
        return Inverted(latents, embeddings)

    def _row(self, pair_set: str, a: Face, b: Face) -> dict[str, object]:
        return {
            "morph_id": digest(self.run.name, pair_set, a.face_id, b.face_id, BLEND),
            "run": self.run.name,
            "method": self.run.method,
            "pair_set": pair_set,
            "face_a": a.face_id,
            "face_b": b.face_id,
            "subject_a": a.subject,
            "subject_b": b.subject,
            "split": a.split,
            "blend": BLEND,
            "view": self.run.view,
        }
