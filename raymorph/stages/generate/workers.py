"""The two phases, as Ray Data's actors run them."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from raymorph.compute.hardware import best_device
from raymorph.faces.labels import Face
from raymorph.morphing.choice import blend_of
from raymorph.morphing.morpher import InvertedFaces
from raymorph.stages.cluster.attempts import Attempt, Batcher, Failed
from raymorph.stages.generate.setup import MethodSetup
from raymorph.storage import files, png
from raymorph.workspace.latents import SourceFaces, is_finite
from raymorph.workspace.morphs import commit
from raymorph.workspace.runs import Shard
from raymorph.workspace.tables import LATENTS, parquet_bytes, read_table

Row = dict[str, Any]
PNG_LABELS = ("morph_id", "run", "method")
"""The columns that a morph's PNG file repeats, so that it says what it is wherever it is copied."""


class InversionWorker:
    """Runs phase 1 on shards of faces, and stores the results in `latents/`."""

    def __init__(self, setup: MethodSetup, key: str) -> None:
        self.workspace = setup.workspace
        self.key = key
        self.morpher = setup.tested_morpher(for_phase_1_only=True)
        self.batcher = Batcher(setup.batch_here())

    def __call__(self, faces: Sequence[Face], attempt: Attempt) -> dict[str, str]:
        """Returns the reason for each face that could not be inverted, by its id."""
        images = self.workspace.images(faces)

        def invert_batch(indices: list[int]) -> list[Row | Failed]:
            return self._invert([faces[index] for index in indices], [images[index] for index in indices])

        results = dict(zip(faces, self.batcher.run(len(faces), attempt, invert_batch), strict=True))
        rows = {face: result for face, result in results.items() if not isinstance(result, Failed)}
        if rows:
            part = self.workspace.per_face_part("latents", self.key, list(rows))
            files.put_once(part, parquet_bytes(LATENTS, rows.values()))
        return {face.face_id: result.reason for face, result in results.items() if isinstance(result, Failed)}

    def _invert(self, faces: list[Face], images: list[bytes]) -> list[Row | Failed]:
        inverted = self.morpher.invert(png.decode(images).to(best_device()))
        latents = inverted.latents.cpu().numpy()
        embeddings_by_system = [embeddings.cpu().numpy() for embeddings in inverted.embeddings]
        results: list[Row | Failed] = []
        for face, latent, *embeddings in zip(faces, latents, *embeddings_by_system, strict=True):
            row = {"face_id": face.face_id, "key": self.key, "latent": latent, "embeddings": embeddings}
            results.append(row if is_finite(row) else Failed("its latent is not finite"))
        return results


class PhaseTwoWorker:
    """What every worker of phase 2 holds: the morpher, and the inverted faces by their rows in `sources`."""

    def __init__(self, setup: MethodSetup, sources: SourceFaces) -> None:
        self.setup = setup
        self.sources = sources
        self.morpher = setup.tested_morpher()
        self.batcher = Batcher(setup.batch_here())
        self.photos: dict[int, torch.Tensor] = {}

    def hold_photos(self, face_indices: set[int]) -> None:
        """Reads the master crops of a shard's faces, if the morpher needs them. Those of the last shard are reused."""
        if not self.morpher.NEEDS_PHOTOS:
            return
        self.photos = {index: photo for index, photo in self.photos.items() if index in face_indices}
        new_indices = sorted(face_indices - self.photos.keys())
        images = self.setup.workspace.images(self.sources.stored_faces(new_indices))
        for index, image in zip(new_indices, images, strict=True):
            self.photos[index] = png.to_uint8(png.decode([image])[0])

    def inverted_faces(self, face_indices: np.ndarray) -> InvertedFaces:
        """A batch of faces on the device."""
        device = best_device()
        latents, *embeddings = (torch.from_numpy(vectors[face_indices]).to(device) for vectors in self.sources.vectors)
        if not self.photos:
            return InvertedFaces(latents, embeddings)
        photos = torch.stack([self.photos[index] for index in face_indices])
        return InvertedFaces(latents, embeddings, photos.to(device) / 255)


class MorphWorker(PhaseTwoWorker):
    """Runs phase 2 on shards of pairs, and stores each pair in `morphs/` or `failures/`."""

    def __init__(self, setup: MethodSetup, sources: SourceFaces, retried: frozenset[str]) -> None:
        """The shards named in `retried` are stored already, and only their failures are to be made."""
        super().__init__(setup, sources)
        self.retried = retried
        self.png_encoder = ThreadPoolExecutor(1)  # It works while the next batch is made.

    def __call__(self, shard: Shard, attempt: Attempt) -> None:
        workspace = self.setup.workspace
        is_retry = shard.name in self.retried
        planned = shard.planned(workspace)
        stored_rows = read_table(workspace.part("morphs", shard.name)).to_pylist() if is_retry else []
        morphs = {row["morph_id"]: row for row in stored_rows}
        reasons = {}
        to_make = {}
        for morph_id, pair in planned.items():
            if morph_id in morphs:
                continue
            if reason := self.sources.why_not(pair):
                reasons[morph_id] = reason
            else:
                to_make[morph_id] = pair

        rows = self._labelled_rows(shard, to_make)
        for row, image in zip(rows, self._make_images(rows, attempt), strict=True):
            if isinstance(image, Failed):
                reasons[row["morph_id"]] = image.reason
            else:
                morphs[row["morph_id"]] = row | {"image": image.result()}
        morphs_in_order = [morphs[morph_id] for morph_id in planned if morph_id in morphs]
        failures_in_order = {morph_id: reasons[morph_id] for morph_id in planned if morph_id not in morphs}
        commit(workspace, shard, morphs_in_order, failures_in_order, is_retry)

    def _labelled_rows(self, shard: Shard, pairs: dict[str, tuple[str, str]]) -> list[Row]:
        """The rows of `morphs/` for these pairs, all but their images."""
        labels_a = self.sources.labels_of([face_a for face_a, _ in pairs.values()])
        labels_b = self.sources.labels_of([face_b for _, face_b in pairs.values()])
        return [
            {
                "morph_id": morph_id,
                "run": shard.run,
                "method": self.setup.method_name,
                "pair_set": shard.pair_set,
                "view": list(self.morpher.view),
                "face_a": face_a,
                "face_b": face_b,
                "blend": blend_of(self.setup.recipe, morph_id),
                "subject_a": label_a["subject"],
                "subject_b": label_b["subject"],
                "split": label_a["split"],
            }
            for (morph_id, (face_a, face_b)), label_a, label_b in zip(pairs.items(), labels_a, labels_b, strict=True)
        ]

    def _make_images(self, rows: list[Row], attempt: Attempt) -> list[Future[bytes] | Failed]:
        """The PNG file of each row's morph."""
        indices_a = self.sources.indices([row["face_a"] for row in rows])
        indices_b = self.sources.indices([row["face_b"] for row in rows])
        blends = torch.tensor([row["blend"] for row in rows])
        self.hold_photos({*indices_a.tolist(), *indices_b.tolist()})

        def morph_batch(batch: list[int]) -> list[Future[bytes] | Failed]:
            a = self.inverted_faces(indices_a[batch])
            b = self.inverted_faces(indices_b[batch])
            return self._encode(self.morpher.morph(a, b, blends[batch]), [rows[index] for index in batch])

        return self.batcher.run(len(rows), attempt, morph_batch)

    def _encode(self, images: torch.Tensor, rows: list[Row]) -> list[Future[bytes] | Failed]:
        are_finite = images.flatten(1).sum(1).isfinite().tolist()
        results: list[Future[bytes] | Failed] = []
        for row, image, finite in zip(rows, png.to_uint8(images).cpu(), are_finite, strict=True):
            if finite:
                labels = {column: row[column] for column in PNG_LABELS}
                results.append(self.png_encoder.submit(png.encode_morph, image, **labels))
            else:
                results.append(Failed("the optimisation diverged: its loss is not finite"))
        return results
