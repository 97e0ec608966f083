"""Where a workspace keeps its trained models."""

from raymorph.storage.paths import StoragePath, list_files
from raymorph.workspace.workspace import Workspace

MODEL_FILE = "model.safetensors"
CHECKPOINT_FILE = "checkpoint.safetensors"
TRAINING_FILE = "training.json"


def finished_models(workspace: Workspace) -> dict[str, StoragePath]:
    folder = workspace.root / "models"
    paths = (name.partition("/") for name in list_files(folder, deep=True))
    return {name: folder / name / file for name, _, file in paths if file == MODEL_FILE}
