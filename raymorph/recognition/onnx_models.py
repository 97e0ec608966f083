"""FR systems that come as ONNX files: SFace, and any that the user describes in a YAML file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from raymorph.errors import UserError
from raymorph.pretrained.weights import Weights
from raymorph.recognition.system import Channels, Comparator, Description, System, example_inputs
from raymorph.settings import Positive, strict
from raymorph.storage.paths import StoragePath
from raymorph.views import ARCFACE, DLIB_CHIP, View

SFACE_WEIGHTS = Weights(
    {
        "face_recognition_sface_2021dec.onnx": "0ba9fbfa01b5270c96627c4ef784da859931e02f04419c829e83484087c34e79",
        "face_recognition_sface_2021dec_int8bq.onnx": (
            "fb143eea07838aa532d1c95df5f69899974ea0140e1fba05e94204be13ed74ee"
        ),
    },
    "https://huggingface.co/opencv/face_recognition_sface",
    terms="Apache-2.0",
    download="https://huggingface.co/opencv/face_recognition_sface/resolve/main/face_recognition_sface_2021dec.onnx",
)
SFACE = Description(size=112, view=ARCFACE, mean=(0, 0, 0), std=(1, 1, 1))

EXAMPLE_COUNT = 3
SHORTEST_SIDE = 8
LONGEST_SIDE = 1024


def load(path: Path, description: Description, output: str | None = None, convert: bool = True) -> System:
    """The model as a system. Unless `convert` is set and the conversion is faithful, ONNX Runtime runs it."""
    from raymorph.recognition.onnx_graph import load_graph

    graph = load_graph(path, example_inputs(description, EXAMPLE_COUNT), output, convert)
    return System(graph.network, description)


@strict
@dataclass(frozen=True, kw_only=True)
class _Described:
    """The YAML file. What would give wrong scores if it were guessed has no default."""

    size: int | tuple[int, int]
    channels: Literal["rgb", "bgr", "grey", "gray"]
    mean: float | tuple[float, float, float]
    std: Positive | tuple[Positive, Positive, Positive]
    crop: Literal["arcface", "dlib"] | tuple[float, float, Positive] = "arcface"
    comparator: Comparator = "cosine"
    impostor_distance: Positive | None = None
    output: str | int | None = None
    """The name of the output that holds the embedding. PyTorch's exporter gives outputs numbers for names."""


def read_description(path: StoragePath) -> tuple[Description, str | None]:
    """The description in a YAML file, and the name of the embedding's output if the file gives it."""
    from raymorph.validation import read_yaml, validated

    given = validated(_Described, read_yaml(path), str(path))
    if given.comparator == "euclidean" and given.impostor_distance is None:
        raise UserError(f"{path}: add impostor_distance, the usual distance between two people's embeddings")
    height, width = given.size if isinstance(given.size, tuple) else (given.size, given.size)
    if min(height, width) < SHORTEST_SIDE or max(height, width) > LONGEST_SIDE:
        raise UserError(f"{path}: size: give a side or [height, width], from {SHORTEST_SIDE} to {LONGEST_SIDE} pixels")
    channels: Channels = "grey" if given.channels == "gray" else given.channels
    if channels == "grey" and (isinstance(given.mean, tuple) or isinstance(given.std, tuple)):
        raise UserError(f"{path}: a grey input has one channel; give one number each for mean and std")
    channel_count = 1 if channels == "grey" else 3
    description = Description(
        size=max(height, width),
        oblong=None if height == width else (height, width),
        view=View(*given.crop)
        if isinstance(given.crop, tuple)
        else {"arcface": ARCFACE, "dlib": DLIB_CHIP}[given.crop],
        mean=given.mean if isinstance(given.mean, tuple) else (given.mean,) * channel_count,
        std=given.std if isinstance(given.std, tuple) else (given.std,) * channel_count,
        channels=channels,
        comparator=given.comparator,
        impostor_distance=given.impostor_distance or Description.impostor_distance,
    )
    return description, None if given.output is None else str(given.output)
