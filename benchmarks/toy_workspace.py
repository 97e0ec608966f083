"""A workspace of any size with tiny networks. Its "faces" are coloured blurs, alike within a subject."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from PIL import Image

from raymorph.families.wali import WALI
from raymorph.generators.wali import WaliShape
from raymorph.settings import Prepare
from raymorph.storage import png
from raymorph.storage.files import json_bytes, put_once
from raymorph.storage.hashing import digest
from raymorph.storage.paths import map_in_threads
from raymorph.training.trainer import snapshot_bytes
from raymorph.views import TIGHT
from raymorph.workspace.inventory import start_inventory
from raymorph.workspace.models import MODEL_FILE
from raymorph.workspace.roster import rebuild_rosters
from raymorph.workspace.tables import FACES, parquet_bytes
from raymorph.workspace.workspace import Workspace

SYSTEM = "toy"
FACES_PER_PART = 128  # as prepare stores them


def write_system(folder: Path, dimensions: int, name: str = SYSTEM, seed: int = 0) -> None:
    """Writes a face recognition system that is one matrix, as an ONNX file and its description."""
    weights = np.random.default_rng(seed).standard_normal((192, dimensions), np.float32)
    matrix = numpy_helper.from_array(weights, "matrix")
    nodes = [helper.make_node("Flatten", ["image"], ["flat"]), helper.make_node("MatMul", ["flat", "matrix"], ["out"])]
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["n", 3, 8, 8])
    out = helper.make_tensor_value_info("out", onnx.TensorProto.FLOAT, ["n", dimensions])
    graph = helper.make_graph(nodes, SYSTEM, [image], [out], [matrix])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / f"{name}.onnx")
    (folder / f"{name}.yaml").write_text("{size: 8, channels: rgb, mean: 127.5, std: 127.5}")


def write_workspace(location: str, faces: int, photos_each: int) -> None:
    """Writes a workspace with this many faces, `photos_each` to a subject, and an untrained WALI model."""
    workspace = Workspace.create(location, "demo")

    def write_part(start: int) -> None:
        numbers = range(start, min(start + FACES_PER_PART, faces))
        rows = [_face_row(number, number // photos_each) for number in numbers]
        part_key = digest([row["face_id"] for row in rows])
        put_once(workspace.part("faces", part_key), parquet_bytes(FACES, rows))

    list(map_in_threads(write_part, range(0, faces, FACES_PER_PART)))
    torch.manual_seed(0)
    shape = WaliShape(16, (4, 4, 4, 4))
    encoder, decoder = shape.build_autoencoder()
    networks = {"encoder": encoder, "decoder": decoder}
    training = {"settings": {"name": "wali"}, "systems": [], "subjects": [], "faces": []}
    model = snapshot_bytes(WALI.title, networks, {"shape": asdict(shape)}, TIGHT, training)
    put_once(workspace.root / "models/wali" / MODEL_FILE, model)
    put_once(workspace.collection_file("toy"), json_bytes(Prepare(master_size=64).recorded()))
    rebuild_rosters(workspace, workspace.stored_faces())
    start_inventory(workspace)


def _face_row(number: int, subject: int) -> dict[str, object]:
    subject_pixels = np.random.default_rng([0, subject]).integers(30, 226, (8, 8, 3))
    pixels = subject_pixels + np.random.default_rng([1, number]).integers(-30, 30, (8, 8, 3))
    return {
        "face_id": digest(number),
        "collection": "toy",
        "source": f"person-{subject:06d}/photo-{number:06d}.png",
        "subject": f"toy/person-{subject:06d}",
        "split": "test",
        "role": "either",
        "identified": True,
        "image": png.encode(Image.fromarray(pixels.astype(np.uint8)).resize((64, 64), Image.Resampling.NEAREST)),
    }
