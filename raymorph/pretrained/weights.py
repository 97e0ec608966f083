"""Finding pretrained weights and checking them against their published hashes. Nothing is downloaded here."""

import hashlib
import os
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

from raymorph.errors import UserError
from raymorph.storage.contents import FileContents
from raymorph.storage.paths import StoragePath, to_path


def weights_folder(may_be_new: bool = False) -> StoragePath:
    """The folder of pretrained weights. One that the user named must exist, or a typo would hide every model.

    An S3 prefix exists only once it holds a file, so a caller that installs models passes `may_be_new`.
    """
    named = os.environ.get("RAYMORPH_WEIGHTS")
    folder = to_path(named or "~/.cache/raymorph")
    if not named or folder.is_dir():
        return folder
    if isinstance(folder, Path) or folder.is_file():
        raise UserError(f"RAYMORPH_WEIGHTS names {folder}, which is not a folder; create it or unset the variable")
    if not may_be_new:
        raise UserError(
            f"RAYMORPH_WEIGHTS names {folder}, which holds no files; "
            "correct the address, or first run: raymorph weights MODEL --download"
        )
    return folder


@dataclass(frozen=True)
class Weights:
    """The published files of one model, any one of which will do."""

    sha256: dict[str, str | None]
    """File name to hash, in order of preference. Where no hash is known, only loading shows that a file is right."""
    source: str
    terms: str = ""
    download: str | None = None
    """The address of the first file, if a program may fetch it."""
    embedded: bool = False
    """Installed by pip with face-recognition-models, instead of lying in the weights folder."""

    @property
    def how_to_get(self) -> str:
        """The flag of `raymorph weights MODEL` that installs it."""
        return "--download" if self.download else "--adopt FILE"

    def folder(self, may_be_new: bool = False) -> StoragePath:
        if self.embedded:  # That package cannot be imported without pkg_resources.
            return Path(str(distribution("face-recognition-models").locate_file("face_recognition_models/models")))
        return weights_folder(may_be_new)

    def find(self, may_be_new: bool = False) -> StoragePath | None:
        """The model's file, if it is installed."""
        folder = self.folder(may_be_new)
        return next((folder / name for name in self.sha256 if (folder / name).is_file()), None)

    def read_verified(self) -> FileContents:
        path = self.find()
        if path is None:
            raise UserError(
                f"{next(iter(self.sha256))} is not in {self.folder()}; get it from {self.source}"
                + ("" if self.embedded else " and see `raymorph weights`, or set RAYMORPH_WEIGHTS to its folder")
            )
        file = FileContents.read(path)
        if (pinned := self.sha256[path.name]) and pinned != hashlib.sha256(file.data).hexdigest():
            raise UserError(f"{path} is damaged or is another model (its SHA-256 differs); get it from {self.source}")
        return file
