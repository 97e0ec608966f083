"""Where a workspace keeps its trained models."""

from pathlib import Path

from raymorph.errors import UserError, suggest
from raymorph.settings import Train
from raymorph.workspace.workspace import Workspace, local_path

MODEL_FILE = "model.safetensors"


def find_model(workspace: Workspace, wanted: str | None) -> Path:
    """The file of a finished model, by name or path. With neither: the only one, or the one of the default name."""
    finished = {path.parent.name: path for path in sorted(workspace.root.glob(f"models/*/{MODEL_FILE}"))}
    if wanted is None:
        if not finished:
            raise UserError(f"{workspace.root} has no finished model; first run: raymorph train {workspace.root}")
        if len(finished) > 1 and Train.name not in finished:
            raise UserError(f"there are several models ({', '.join(finished)}); choose one with --model")
        return finished.get(Train.name) or next(iter(finished.values()))
    if wanted in finished:
        return finished[wanted]
    for path in (local_path(wanted), local_path(wanted) / MODEL_FILE):
        if path.is_file():
            return path
    hint = suggest(wanted, finished) or f"; name a model that raymorph train has finished, or a {MODEL_FILE}"
    raise UserError(f'no model "{wanted}"{hint}')
