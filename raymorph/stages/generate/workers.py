"""The two phases as Ray Data actors run them."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import torch

from raymorph.compute.hardware import best_device, now
from raymorph.errors import UserError, first_line
from raymorph.faces.labels import Face
from raymorph.faces.outlines import Outlines
from raymorph.morphing.method import Inverted, Method, Recipe
from raymorph.morphing.methods import METHODS, default_batch
from raymorph.recognition.catalog import InstalledSystem, load_weighted
from raymorph.stages.cluster.attempts import Attempt, Batcher, Failed
from raymorph.storage import files, png
from raymorph.storage.contents import FileContents
from raymorph.workspace.latents import SourceFaces, is_finite
from raymorph.workspace.model_choice import Model, load_published
from raymorph.workspace.morphs import commit
from raymorph.workspace.runs import Shard
from raymorph.workspace.tables import LATENTS, parquet_bytes, read_table
from raymorph.workspace.workspace import Workspace


@dataclass(frozen=True)
class MethodSetup:
    """What both phases need, before any network is loaded."""

    workspace: Workspace
    method_name: str
    model: Model | None
    systems: list[tuple[InstalledSystem, float]]
    recipe: Recipe
    batch: int | None
    size: int
    master_size: int
    vgg: FileContents | None

    def batch_here(self) -> int:
        return self.batch or default_batch(best_device().type == "cuda", self.size)

    def method(self) -> Method:
        kind, parts = METHODS[self.method_name], dict[str, object](recipe=self.recipe)
        if self.model:
            parts["generator"] = self.model.load().to(best_device())
            parts["systems"] = [(system.to(best_device()), weight) for system, weight in load_weighted(self.systems)]
        if kind.warps:
            parts["outline"] = Outlines()
        if self.vgg:
            parts["features"] = load_published("vgg16", self.vgg).to(best_device())
        return kind.build(**parts)

    def tried_method(self) -> Method:
        """Run once on a blank picture, so that a worker that can make nothing fails before any pair is blamed."""
        method, masters = self.method(), torch.full((2, 3, 64, 64), 0.5, device=best_device())
        masters = masters[: self.batch_here()]
        try:
            blank = replace(method.with_passes(1).invert(masters), masters=masters)
            shape = tuple(method.with_passes(1).morph(blank, blank).shape)
        except torch.OutOfMemoryError:
            return method  # The first batches find the size that fits.
        except Exception as error:
            raise UserError(f"{self.method_name} cannot run ({type(error).__name__}: {first_line(error)})") from None
        if self.model and shape != (expected := (len(masters), 3, self.size, self.size)):
            raise UserError(f'"{self.model.name}" decodes to the shape {shape}, not {expected}; correct its size')
        return method


class Inverter:
    def __init__(self, setup: MethodSetup, key: str) -> None:
        self.workspace, self.key = setup.workspace, key
        phase_1 = replace(setup, recipe=replace(setup.recipe, whiten=False))
        self.method, self.batcher = phase_1.tried_method(), Batcher(setup.batch_here())

    def __call__(self, faces: Sequence[Face], attempt: Attempt) -> dict[str, str]:
        """Returns why each face that could not be inverted failed."""
        images = self.workspace.images(faces)

        def invert(items: list[int]) -> list[dict[str, Any] | Failed]:
            inverted = self.method.invert(png.decode(images[item] for item in items).to(best_device()))
            vectors = (own.cpu().numpy() for own in (inverted.latents, *inverted.embeddings))
            rows = [
                {"face_id": faces[item].face_id, "key": self.key, "latent": latent, "embeddings": embeddings}
                for item, latent, *embeddings in zip(items, *vectors, strict=True)
            ]
            return [row if is_finite(row) else Failed("its latent is not finite") for row in rows]

        results = dict(zip(faces, self.batcher.run(len(faces), attempt, invert), strict=True))
        if rows := {face: row for face, row in results.items() if not isinstance(row, Failed)}:
            part = self.workspace.per_face_part("latents", self.key, list(rows))
            files.put_once(part, parquet_bytes(LATENTS, rows.values()))
        return {face.face_id: row.reason for face, row in results.items() if isinstance(row, Failed)}


class PhaseTwo:
    """A method, and the inverted faces by their places in `sources`."""

    def __init__(self, setup: MethodSetup, sources: SourceFaces) -> None:
        self.setup, self.sources, self.photos = setup, sources, dict[int, torch.Tensor]()
        self.method, self.batcher = setup.tried_method(), Batcher(setup.batch_here())

    def inverted(self, places: Any) -> Inverted:
        latents, *embeddings = (torch.from_numpy(own[places]).to(best_device()) for own in self.sources.vectors)
        masters = torch.stack([self.photos[place] for place in places]).to(best_device()) / 255 if self.photos else None
        return Inverted(latents, embeddings, masters)

    def hold_photos(self, places: set[int]) -> None:
        """Those of one shard, if the method needs them. What the last shard had too is not read again."""
        if self.method.NEEDS_PHOTOS:
            self.photos = {place: image for place, image in self.photos.items() if place in places}
            new = sorted(places - self.photos.keys())
            stored = self.setup.workspace.images(self.sources.stored(new))
            self.photos |= zip(new, (png.to_bytes(png.decode([data])[0]) for data in stored), strict=True)


class Morpher(PhaseTwo):
    def __init__(self, setup: MethodSetup, sources: SourceFaces, retried: frozenset[str]) -> None:
        """The shards named in `retried` are stored already, and only their failures are to be made."""
        super().__init__(setup, sources)
        self.retried, self.encoder = retried, ThreadPoolExecutor(1)  # It works while the next batch is made.

    def __call__(self, shard: Shard, attempt: Attempt) -> None:
        workspace, again = self.setup.workspace, shard.name in self.retried
        planned = shard.planned(workspace)
        kept = read_table(workspace.part("morphs", shard.name)).to_pylist() if again else []
        made = {row["morph_id"]: row for row in kept}
        reasons = {key: reason for key, pair in planned.items() if (reason := self.sources.problem(pair))}
        todo = [key for key in planned if key not in made and key not in reasons]
        rows = self._rows(shard, {key: planned[key] for key in todo})
        a, b = (self.sources.places([row[side] for row in rows]) for side in ("face_a", "face_b"))
        blends = torch.tensor([row["blend"] for row in rows])
        self.hold_photos({*a.tolist(), *b.tolist()})

        def morph(items: list[int]) -> list[Future[bytes] | Failed]:
            images = self.method.morph(self.inverted(a[items]), self.inverted(b[items]), blends[items])
            marks = [{key: rows[item][key] for key in ("morph_id", "run", "method")} for item in items]
            sound = images.flatten(1).sum(1).isfinite().tolist()
            return [
                self.encoder.submit(png.encode_morph, image, **mark)
                if finite
                else Failed("the optimisation diverged: its loss is not finite")
                for mark, image, finite in zip(marks, png.to_bytes(images).cpu(), sound, strict=True)
            ]

        for key, row, image in zip(todo, rows, self.batcher.run(len(todo), attempt, morph), strict=True):
            if isinstance(image, Failed):
                reasons[key] = image.reason
            else:
                made[key] = row | {"image": image.result()}
        failures = {key: reasons[key] for key in planned if key not in made}
        commit(workspace, shard, [made[key] for key in planned if key in made], failures, again)

    def _rows(self, shard: Shard, pairs: dict[str, tuple[str, str]]) -> list[dict[str, Any]]:
        view = list(self.method.view)
        shared = {"run": shard.run, "method": self.setup.method_name, "pair_set": shard.pair_set, "view": view}
        left, right = (self.sources.labels_of([pair[side] for pair in pairs.values()]) for side in (0, 1))
        return [
            shared
            | {"morph_id": key, "face_a": a, "face_b": b, "blend": self.setup.recipe.blend_of(key)}
            | {"subject_a": one["subject"], "subject_b": other["subject"], "split": one["split"]}
            for (key, (a, b)), one, other in zip(pairs.items(), left, right, strict=True)
        ]


@dataclass(frozen=True)
class Costs:
    face_seconds: float
    face_bytes: int
    morph_seconds: float
    morph_bytes: float


class Timer:
    """Makes one batch of each phase, and stores nothing."""

    def __init__(self, setup: MethodSetup) -> None:
        self.setup, self.method, self.batcher = setup, setup.tried_method(), Batcher(setup.batch_here())

    def __call__(self, faces: Sequence[Face], attempt: Attempt) -> Costs | Failed:
        images = self.setup.workspace.images(faces)

        def measure(items: list[int]) -> list[Costs]:
            masters = png.decode(images[item % len(images)] for item in items).to(best_device())
            self.method.warm_up(masters)
            start = now(masters.device)
            inverted = replace(self.method.invert(masters), masters=masters)
            middle = now(masters.device)
            morphs = self.method.morph(inverted, inverted[torch.arange(len(items)).roll(1)]).cpu()
            size = sum(len(png.encode_morph(morph)) for morph in morphs) / len(items)
            vector = sum(own[0].nbytes for own in (inverted.latents, *inverted.embeddings))
            costs = Costs((middle - start) / len(items), vector, (now(masters.device) - middle) / len(items), size)
            return [costs] * len(items)

        return self.batcher.run(self.batcher.size, attempt, measure)[0]
