"""Whatever form an ONNX model has, its scores are ONNX Runtime's."""

import numpy as np
import onnx
import onnx2torch
import onnxruntime
import pytest
import torch
from onnx import helper, numpy_helper

from raymorph.errors import UserError
from raymorph.recognition.catalog import find_system, find_systems, find_weighted
from raymorph.stages.embeddings.reading import load_for_scoring
from raymorph.storage.hashing import digest
from raymorph.views import ARCFACE
from tests import tiny

DESCRIPTION = "size: 16\nchannels: rgb\nmean: 0\nstd: 1\n"
CROPS = (255 * tiny.images(5, 16)).round() / 255


def model(outputs=("y",), last=None, batch="N", dtype="float32", inner="float32", opset=13, listed=False, **conv):
    """A convolution and a linear layer give `y`. The other possible outputs are computed from `y`."""
    random = np.random.default_rng(0)
    weights = {
        "kernel": (random.normal(size=(4, 3, 4, 4)) / 500).astype(inner),
        "matrix": random.normal(size=(64, 8)).astype(inner),
        "head": random.normal(size=(8, 20)).astype(inner),
        "rows": np.array([batch if isinstance(batch, int) else -1, 64]),
        "step": np.array(0.1, "float32"),
    }
    inner_type = helper.np_dtype_to_tensor_dtype(np.dtype(inner))
    output_dtype = dtype if np.dtype(dtype).kind == "f" else "float32"
    output_type = helper.np_dtype_to_tensor_dtype(np.dtype(output_dtype))
    nodes = [
        helper.make_node("Cast", ["x"], ["pixels"], to=inner_type),
        helper.make_node("Conv", ["pixels", "kernel"], ["sums"], kernel_shape=[4, 4], strides=[4, 4], **conv),
        helper.make_node("Relu", ["sums"], ["map"]),
        helper.make_node("Reshape", ["map", "rows"], ["flat"]),
        helper.make_node("MatMul", ["flat", "matrix"], ["raw"]),
    ]
    if last == "quantised":
        nodes.append(helper.make_node("QuantizeLinear", ["raw", "step"], ["integers"]))
        nodes.append(helper.make_node("DequantizeLinear", ["integers", "step"], ["last"]))
    else:
        nodes.append(helper.make_node(last or "Identity", ["raw"], ["last"]))
    nodes.append(helper.make_node("Cast", ["last"], ["y"], to=output_type))
    for name in outputs:
        if name == "norm":
            nodes.append(helper.make_node("ReduceL2", ["y"], [name], axes=[1]))
        elif name == "embedding":
            nodes.append(helper.make_node("Identity", ["y"], [name]))
        elif name not in ("y", "map"):
            nodes.append(helper.make_node("MatMul", ["y", "head"], [name]))

    used = {name for node in nodes for name in node.input}
    tensors = [numpy_helper.from_array(values, name) for name, values in weights.items() if name in used]
    image_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    inputs = [helper.make_tensor_value_info("x", image_type, [batch, 3, 16, 16])]
    if listed:
        inputs += [helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims) for tensor in tensors]
    results = [helper.make_tensor_value_info(name, output_type, None) for name in outputs]
    graph = helper.make_graph(nodes, "network", inputs, results, tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=3 if listed else 8)


def install(folder, model, extra=""):
    onnx.save(model, folder / "mine.onnx")
    (folder / "mine.yaml").write_text(DESCRIPTION + extra)


def runtime_embeddings(folder, output="y", batch=1, dtype="float32"):
    session = onnxruntime.InferenceSession(folder / "mine.onnx")
    rows = []
    for crop in (255 * CROPS).round().numpy().astype(dtype):
        rows.append(session.run([output], {"x": np.stack([crop] * batch)})[0][0])
    return torch.nn.functional.normalize(torch.tensor(np.stack(rows)).float())


def has_the_files_key(system):
    return system.key == digest(system.sha256, system.description.key_fields())


FORMS = {
    "float16": {"dtype": "float16", "inner": "float16"},
    "float16 inside": {"inner": "float16"},
    "float64": {"dtype": "float64"},
    "bytes": {"dtype": "uint8"},
    "opset 8": {"opset": 8},
    "weights listed as inputs": {"opset": 7, "listed": True},
    "SAME_UPPER": {"auto_pad": "SAME_UPPER"},
    "LpNormalization": {"last": "LpNormalization"},
    "quantised activations": {"last": "quantised"},
    "batch of 2": {"batch": 2},
    "batch of 3": {"batch": 3},
}


@pytest.mark.parametrize("form", FORMS)
def test_a_model_that_onnx_runtime_runs_is_scored_by_default(own_weights, form):
    install(own_weights, model(**FORMS[form]))
    _, system = find_systems([])
    expected = runtime_embeddings(own_weights, "y", FORMS[form].get("batch", 1), FORMS[form].get("dtype", "float32"))
    tolerance = 1e-3 if "float16" in form else 1e-5
    for count in (1, 5):
        torch.testing.assert_close(
            load_for_scoring(system)(CROPS[:count], ARCFACE), expected[:count], rtol=0, atol=tolerance
        )


@pytest.mark.parametrize("form", ["float16", "LpNormalization", "quantised activations", "batch of 3"])
def test_optimising_against_a_model_with_no_gradient_is_refused_in_one_line(own_weights, form):
    install(own_weights, model(**FORMS[form]))
    with pytest.raises(UserError, match=r'^"mine" can score but cannot be optimised against: .*another FR system$'):
        find_weighted(["mine"])


@pytest.mark.parametrize(
    ("outputs", "extra", "chosen"),
    [
        (["y"], "", "y"),
        (["y", "norm"], "", "y"),
        (["y", "fc2"], "", "y"),
        (["y", "embedding"], "output: y", "y"),
        (["norm", "y"], "", "y"),
        (["map", "y"], "", "y"),
        (["logits", "y"], "", "y"),
        (["norm", "fc2", "embedding"], "", "embedding"),
        (["y", "28"], "output: 28", "28"),
    ],
)
def test_the_embedding_is_found_and_only_a_later_output_has_a_key_of_its_own(own_weights, outputs, extra, chosen):
    install(own_weights, model(outputs), extra)
    ((system, _),) = find_weighted(["mine"])
    torch.testing.assert_close(load_for_scoring(system)(CROPS, ARCFACE), runtime_embeddings(own_weights, chosen))
    assert has_the_files_key(system) == (chosen == outputs[0])


@pytest.mark.parametrize(
    ("outputs", "extra", "message"),
    [
        (["norm"], "", "none of its outputs has several numbers"),
        (["norm", "y", "fc2"], "", 'outputs y, fc2 could be the embedding; add "output: NAME"'),
        (["fc2", "embedding"], "", "outputs fc2, embedding could be the embedding"),
        (["norm", "y"], "output: norm", "set output to one of: y"),
    ],
)
def test_a_missing_or_doubtful_embedding_is_refused(own_weights, outputs, extra, message):
    install(own_weights, model(outputs), extra)
    with pytest.raises(UserError, match=message):
        find_system("mine")


def test_weights_in_a_file_beside_the_model_travel_with_it_and_are_missed_by_name(own_weights):
    network = model()
    weights = network.graph.initializer.pop(0)
    network.graph.node.insert(0, helper.make_node("Constant", [], [weights.name], value=weights))
    onnx.external_data_helper.convert_model_to_external_data(
        network, all_tensors_to_one_file=False, size_threshold=100, convert_attribute=True
    )
    install(own_weights, network)
    system = find_system("mine")
    assert list(system.file.companions) == ["kernel", "matrix"]
    torch.testing.assert_close(load_for_scoring(system)(CROPS, ARCFACE), runtime_embeddings(own_weights))

    (own_weights / "kernel").unlink()
    with pytest.raises(UserError, match='keeps its weights in "kernel", which is not in its folder'):
        find_system("mine")


def test_a_conversion_that_differs_is_not_used_nor_are_its_stored_embeddings(own_weights, monkeypatch):
    convert = onnx2torch.convert
    monkeypatch.setattr(onnx2torch, "convert", lambda model: torch.nn.Sequential(convert(model), torch.nn.ReLU()))
    install(own_weights, model())
    system = find_system("mine")
    torch.testing.assert_close(load_for_scoring(system)(CROPS, ARCFACE), runtime_embeddings(own_weights))
    assert not has_the_files_key(system)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_model_that_is_loaded_with_gradients_off_can_be_optimised_against(own_weights, mode):
    install(own_weights, model())
    with mode():
        ((installed, _),) = find_weighted(["mine"])
        system = installed.load()
    crops = CROPS.clone().requires_grad_()
    embeddings = system(crops, ARCFACE)
    torch.testing.assert_close(embeddings, runtime_embeddings(own_weights))
    assert torch.autograd.grad(embeddings[:, 0].sum(), crops)[0].any()
