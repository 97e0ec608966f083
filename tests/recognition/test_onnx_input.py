"""Whatever image an ONNX model takes, it is given the pixels that its YAML file describes."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

from raymorph.errors import UserError
from raymorph.recognition.catalog import find_system, find_weighted, load_weighted
from raymorph.stages.embeddings.reading import load_for_scoring
from raymorph.storage.hashing import digest
from raymorph.views import ARCFACE
from tests import tiny

CROPS = tiny.images(3, 16)
RGB = (255 * CROPS.numpy() - 100) / 50
GREY = np.einsum("nchw,c->nhw", RGB, np.float32([0.299, 0.587, 0.114]))[:, None]


def model(axes, shape=(3, 16, 16), element_type=TensorProto.FLOAT):
    """A small network for images of the `shape` (C, H, W). Its input has the `axes`, such as "nhwc"."""
    channel_count, height, width = shape
    random = np.random.default_rng(0)
    missing_axes = "".join(axis for axis in "nc" if axis not in axes)
    weights = {
        "kernel": random.normal(size=(4, channel_count, 4, 4)).astype("float32"),
        "matrix": random.normal(size=(height * width // 4, 8)).astype("float32"),
        "shift": np.array(0.5, "float32"),
    }
    nodes = [helper.make_node("Cast", ["x"], ["floats"], to=TensorProto.FLOAT)]
    if missing_axes:
        weights["new_axes"] = np.arange(len(missing_axes))
        nodes.append(helper.make_node("Unsqueeze", ["floats", "new_axes"], ["padded"]))
    order = [(missing_axes + axes).index(axis) for axis in "nchw"]
    nodes += [
        helper.make_node("Transpose", nodes[-1].output, ["pixels"], perm=order),
        helper.make_node("Add", ["pixels", "shift"], ["shifted"]),
        helper.make_node("Conv", ["shifted", "kernel"], ["sums"], kernel_shape=[4, 4], strides=[4, 4]),
        helper.make_node("Relu", ["sums"], ["map"]),
        helper.make_node("Flatten", ["map"], ["flat"]),
        helper.make_node("MatMul", ["flat", "matrix"], ["y"]),
    ]
    lengths = {"n": "N", "c": channel_count, "h": height, "w": width}
    image = helper.make_tensor_value_info("x", element_type, [lengths[axis] for axis in axes])
    embedding = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    tensors = [numpy_helper.from_array(values, name) for name, values in weights.items()]
    graph = helper.make_graph(nodes, "network", [image], [embedding], tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 16)], ir_version=8)


def install(folder, model, size=16, channels="rgb", mean=100, std=50):
    onnx.save(model, folder / "mine.onnx")
    (folder / "mine.yaml").write_text(f"size: {size}\nchannels: {channels}\nmean: {mean}\nstd: {std}\n")


def runtime_embeddings(folder, axes, pixels):
    session = onnxruntime.InferenceSession(folder / "mine.onnx")
    rows = [session.run(["y"], {"x": np.einsum(f"nchw->{axes}", image[None])})[0][0] for image in pixels]
    return torch.nn.functional.normalize(torch.tensor(np.stack(rows)))


@pytest.mark.parametrize(
    ("axes", "size", "channels", "pixels"),
    [
        pytest.param("nchw", 16, "grey", GREY, id="grey"),
        pytest.param("nhwc", 16, "gray", GREY, id="grey, channels last"),
        pytest.param("nhw", 16, "grey", GREY, id="grey, no channel axis"),
        pytest.param("hw", 16, "grey", GREY, id="grey, neither batch nor channel axis"),
        pytest.param("nchw", [16, 12], "rgb", RGB[..., 2:14], id="upright"),
        pytest.param("nhwc", [12, 16], "bgr", RGB[:, ::-1, 2:14], id="wide, channels last"),
        pytest.param("chw", 16, "rgb", RGB, id="no batch axis"),
        pytest.param("hwc", [16, 12], "grey", GREY[..., 2:14], id="all at once"),
    ],
)
def test_each_input_scores_as_in_onnx_runtime_and_can_be_optimised_against(own_weights, axes, size, channels, pixels):
    install(own_weights, model(axes, pixels.shape[1:]), size, channels)
    expected = runtime_embeddings(own_weights, axes, pixels)
    torch.testing.assert_close(load_for_scoring(find_system("mine"))(CROPS, ARCFACE), expected)

    ((system, _),) = load_weighted(find_weighted(["mine"]))
    crops = CROPS.clone().requires_grad_()
    embeddings = system.fast(torch.float32)(crops, ARCFACE)
    torch.testing.assert_close(embeddings, expected)
    assert torch.autograd.grad(embeddings[:, 0].sum(), crops)[0].any()


@pytest.mark.parametrize("kind", ["with a default", "optional"])
def test_a_further_input_need_not_be_given(own_weights, kind):
    network = model("nchw")
    scalar = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    if kind == "optional":
        network.graph.input.insert(0, helper.make_value_info("mask", helper.make_optional_type_proto(scalar)))
        network.graph.node.append(helper.make_node("OptionalHasElement", ["mask"], ["has_mask"]))
    else:
        network.graph.input.insert(0, helper.make_value_info("shift", scalar))
    install(own_weights, network)
    expected = runtime_embeddings(own_weights, "nchw", RGB)
    torch.testing.assert_close(load_for_scoring(find_system("mine"))(CROPS, ARCFACE), expected)


@pytest.mark.parametrize(
    ("network", "described", "message"),
    [
        (model("nchw", (1, 16, 16)), {}, 'takes grey images.*set "channels: grey"$'),
        (model("hwc"), {"channels": "grey"}, 'takes colour images.*set "channels: rgb" or bgr$'),
        (model("nchw", (3, 16, 12)), {}, r'set "size: \[16, 12\]"$'),
        (model("nhwc", (3, 16, 12)), {"size": [12, 16]}, r'16 high and 12 wide, but.*set "size: \[16, 12\]"$'),
        (model("nchw"), {"size": [16, 12]}, 'set "size: 16"$'),
        (model("nchw", (4, 16, 16)), {}, "takes 4 channels"),
        (model("nchw", element_type=TensorProto.UINT8), {}, 'set "mean: 0" and "std: 1"$'),
        (model("nchw", element_type=TensorProto.UINT8), {"mean": 0, "std": 255}, "takes uint8 pixels"),
        (model("nhw", (1, 16, 16)), {"channels": "grey", "mean": [1, 2, 3]}, "one number each for mean and std$"),
        (model("nchw"), {"size": [16, 0]}, "from 8 to 1024 pixels$"),
    ],
)
def test_a_description_that_does_not_fit_is_refused_in_one_line(own_weights, network, described, message):
    install(own_weights, network, **described)
    with pytest.raises(UserError, match=f"^.*mine.*{message}"):
        find_system("mine")


@pytest.mark.parametrize(("axes", "size", "variant"), [("nchw", [16, 16], []), ("chw", 16, ["onnxruntime"])])
def test_a_square_colour_model_has_the_key_that_its_stored_runs_are_named_after(own_weights, axes, size, variant):
    install(own_weights, model(axes), size)
    system = find_system("mine")
    description = {
        "size": 16,
        "view": ARCFACE,
        "mean": [100.0] * 3,
        "std": [50.0] * 3,
        "channels": "rgb",
        "comparator": "cosine",
        "impostor_distance": 2**0.5,
    }
    assert system.key == digest(system.sha256, description, *variant)
