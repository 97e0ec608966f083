"""The rules of the package's layout."""

import ast
import graphlib
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

import raymorph
from raymorph.families import FAMILIES
from raymorph.mad.detectors import DETECTORS
from raymorph.morphing.methods import METHODS

PACKAGE = Path(raymorph.__file__).parent
SOURCES = {path.relative_to(PACKAGE).as_posix(): path.read_text() for path in PACKAGE.rglob("*.py")}
TREES = {file: ast.parse(source) for file, source in SOURCES.items()}


def imports_of(file):
    """Everything that a file imports, also inside its functions, by its full name."""
    for node in ast.walk(TREES[file]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def files_that_import(pattern):
    return {file for file in TREES if any(re.match(pattern, name) for name in imports_of(file))}


def test_no_packages_import_each_other_in_a_circle():
    imported_by_package = defaultdict(set)
    for file in TREES:
        package = file.removesuffix(".py").split("/")[0]
        imported = {name.split(".")[1] for name in imports_of(file) if name.startswith("raymorph.")}
        imported_by_package[package] |= imported - {package}
    order = list(graphlib.TopologicalSorter(imported_by_package).static_order())
    assert order.index("generators") < order.index("morphing") < order.index("workspace") < order.index("stages")


def test_only_the_stages_import_ray_and_only_one_file_its_private_parts():
    assert {file.split("/")[0] for file in files_that_import(r"ray\b")} == {"stages"}
    assert files_that_import(r"ray\..*(\b_|\bv2\b)") == {"stages/cluster/ray_patches.py"}
    assert not files_that_import("unittest")


def test_only_compute_uses_the_private_parts_of_torch():
    private = re.compile(r"torch(\.\w+)*\._[a-zA-Z]|torch\.ops\b|\._(modules|parameters|buffers|\w+_hooks)\b")
    pickled_name = re.compile(r'"torch\._utils\._rebuild_\w+"')  # Old checkpoints hold these, and nothing calls them.
    users = {file for file, source in SOURCES.items() if private.search(pickled_name.sub("", source))}
    users |= files_that_import(private)
    assert {file.split("/")[0] for file in users} == {"compute"}


def test_no_code_tests_the_name_of_a_method_family_or_detector():
    names = {*METHODS, *FAMILIES, *DETECTORS, *(family.title for family in FAMILIES.values())}
    tests_of_names = [
        f"{file}:{node.lineno}"
        for file, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Compare | ast.MatchValue)
        if any(isinstance(part, ast.Constant) and part.value in names for part in ast.walk(node))
    ]
    assert tests_of_names == []


@pytest.mark.slow
def test_the_networks_and_the_optimiser_need_only_pytorch():
    packages = ("compute/", "recognition/", "generators/", "families/", "morphing/", "training/")
    files = [file for file in TREES if file.startswith(packages) and not re.search("onnx_(graph|input)", file)]
    modules = ["raymorph." + file.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for file in files]
    modules += ["benchmarks.device", "benchmarks.training"]
    blocked = ["ray", "pyarrow", "boto3", "dlib", "facexlib", "onnx", "onnxruntime", "pydantic", "yaml"]
    blocked += ["matplotlib", "tensorboard", "scipy", "diffusers"]
    code = f"import sys; sys.modules.update(dict.fromkeys({blocked!r})); import {', '.join(modules)}"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
def test_what_runs_on_a_gpu_machine_has_the_syntax_of_python_3_12():
    code = "import sys, benchmarks.device, benchmarks.training, tests.test_cuda; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=PACKAGE.parent, text=True).split()
    files = {name.replace(".", "/") + ".py" for name in modules if name.startswith(("raymorph.", "benchmarks."))}
    for file in files:
        if (PACKAGE.parent / file).is_file():
            ast.parse((PACKAGE.parent / file).read_text(), file, feature_version=(3, 12))
