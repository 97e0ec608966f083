"""Finding pretrained weights and checking them against their published hashes. Nothing is downloaded here."""

import hashlib
import os
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

from raymorph.errors import UserError
from raymorph.storage.contents import FileContents
from raymorph.storage.paths import StoragePath, to_path

DEFAULT_FOLDER = "~/.cache/raymorph"


def weights_folder(may_be_new: bool = False) -> StoragePath:
    """The folder of pretrained weights. One that the user named must exist, or a typo would hide every model.

    An S3 prefix exists only once it holds a file, so a caller that installs models passes `may_be_new`.
    """
    users_choice = os.environ.get("RAYMORPH_WEIGHTS")
    folder = to_path(users_choice or DEFAULT_FOLDER)
    if not users_choice or folder.is_dir():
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
    """Each file's hash, by name, in order of preference. Where none is known, only loading shows a file to be right."""
    source: str
    """Where a user can get the model."""
    terms: str = ""
    """The licence, and any other limit on its use."""
    download: str | None = None
    """The address of the first file, if a program may fetch it."""
    embedded: bool = False
    """Whether pip installs it, with face-recognition-models. Other models lie in the weights folder."""

    @property
    def install_flag(self) -> str:
        """The flag of `raymorph weights MODEL` that installs it."""
        return "--download" if self.download else "--adopt FILE"

    def folder(self, may_be_new: bool = False) -> StoragePath:
        """The folder in which the model's file belongs."""
        if self.embedded:  # That package cannot be imported without pkg_resources.
            return Path(str(distribution("face-recognition-models").locate_file("face_recognition_models/models")))
        return weights_folder(may_be_new)

    def find(self, may_be_new: bool = False) -> StoragePath | None:
        """The model's file, if it is installed."""
        folder = self.folder(may_be_new)
        for name in self.sha256:
            if (folder / name).is_file():
                return folder / name
        return None

    def read_verified(self) -> FileContents:
        """Reads the model's file. It is an error if that is missing, or differs from its published hash."""
        path = self.find()
        if path is None:
            preferred_name = next(iter(self.sha256))
            message = f"{preferred_name} is not in {self.folder()}; get it from {self.source}"
            if not self.embedded:
                message += " and see `raymorph weights`, or set RAYMORPH_WEIGHTS to its folder"
            raise UserError(message)
        file = FileContents.read(path)
        published_sha256 = self.sha256[path.name]
        if published_sha256 and published_sha256 != hashlib.sha256(file.data).hexdigest():
            raise UserError(f"{path} is damaged or is another model (its SHA-256 differs); get it from {self.source}")
        return file
