import re
import subprocess
import sys
from pathlib import Path

import raymorph

PACKAGE = Path(raymorph.__file__).parent
NEEDS_ONNX = re.compile("onnx_(graph|input)")
WITHOUT_RAY = ["benchmarks.device", "benchmarks.training"]


def modules(*folders):
    paths = (path for folder in folders for path in (PACKAGE / folder).glob("[!_]*.py"))
    return [".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts) for path in paths]


def import_without(blocked, names):
    code = f"import sys; sys.modules.update(dict.fromkeys({blocked!r})); import {', '.join(names)}"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_networks_and_the_optimiser_need_only_pytorch():
    names = [
        name
        for name in modules("compute", "recognition", "generators", "morphing", "training")
        if not NEEDS_ONNX.search(name)
    ]
    blocked = ["ray", "pyarrow", "boto3", "dlib", "facexlib", "onnx", "onnxruntime", "pydantic", "tyro", "yaml"]
    import_without([*blocked, "matplotlib", "tensorboard", "scipy", "diffusers"], [*names, *WITHOUT_RAY])


def test_only_the_stages_import_ray():
    names = modules("", "faces", "mad", "metrics", "report", "scores", "sheets", "storage", "workspace")
    import_without(["ray", "raymorph.stages"], [name for name in names if name != "raymorph.jobs"])
