"""Finding pretrained weights and checking them against their published hashes. Nothing is downloaded."""

import os
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

from raymorph.errors import UserError
from raymorph.hashing import file_sha256


def weights_folder() -> Path:
    named = os.environ.get("RAYMORPH_WEIGHTS")
    folder = Path(named or "~/.cache/raymorph").expanduser().resolve()
    if named and not folder.is_dir():
        raise UserError(f"RAYMORPH_WEIGHTS names {folder}, which is not a folder; create it or unset the variable")
    return folder


@dataclass(frozen=True)
class Weights:
    """The published files of one model, any one of which will do."""

    sha256: dict[str, str]
    """File name to hash, in order of preference."""
    source: str
    embedded: bool = False
    """Installed by pip with face-recognition-models, instead of lying in the weights folder."""

    def folder(self) -> Path:
        if self.embedded:  # That package cannot be imported without pkg_resources.
            return Path(str(distribution("face-recognition-models").locate_file("face_recognition_models/models")))
        return weights_folder()

    def find(self) -> Path | None:
        return next((self.folder() / name for name in self.sha256 if (self.folder() / name).is_file()), None)

    def verified(self) -> Path:
        path = self.find()
        if path is None:
            raise UserError(
                f"{next(iter(self.sha256))} is not in {self.folder()}; get it from {self.source}"
                + ("" if self.embedded else " and put it there, or set RAYMORPH_WEIGHTS to the folder that holds it")
            )
        if file_sha256(path) != self.sha256[path.name]:
            raise UserError(f"{path} is damaged or is another model (its SHA-256 differs); get it from {self.source}")
        return path
