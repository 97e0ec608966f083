"""Where a workspace keeps its trained models."""

from raymorph.storage.paths import StoragePath, list_files
from raymorph.workspace.workspace import Workspace

MODEL_FILE = "model.safetensors"
CHECKPOINT_FILE = "checkpoint.safetensors"
TRAINING_FILE = "training.json"


def finished_models(workspace: Workspace) -> dict[str, StoragePath]:
    """The snapshot of each model whose training has ended, by the model's name."""
    folder = workspace.root / "models"
    snapshots = {}
    for path in list_files(folder, deep=True):
        model_name, _, file_name = path.partition("/")
        if file_name == MODEL_FILE:
            snapshots[model_name] = folder / model_name / MODEL_FILE
    return snapshots
