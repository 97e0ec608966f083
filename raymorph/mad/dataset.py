"""A workspace as a PyTorch data set."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.functional import to_tensor

from raymorph.errors import UserError
from raymorph.mad.exported import BONA_FIDE
from raymorph.mad.grey import grey_images
from raymorph.mad.selection import select
from raymorph.settings import DatasetChoice
from raymorph.storage.paths import Location, StoragePath
from raymorph.validation import check_settings
from raymorph.views import MASTER, View
from raymorph.workspace.tables import read_range
from raymorph.workspace.workspace import Workspace


class _MorphRows(NamedTuple):
    """The morphs of one stored part that belong to the data set's split."""

    part: StoragePath
    run_name: str
    view: View
    row_numbers: np.ndarray


class MorphDataset(torch.utils.data.Dataset):
    """A split's images as `export` would write them, each with its label: 0 for bona fide, 1 for a morph.

    The bona fide photos come first. Images are read when they are asked for, so of each morph it holds only a row
    number. `choice` takes `methods`, `pairs`, `medium`, `size` and `seed`.

    Each item reads a group of 64 stored images, so a long training is faster on WebDataset shards.
    """

    def __init__(
        self, location: Location, split: str, transform: Callable[[Image.Image], Any] = to_tensor, **choice: Any
    ) -> None:
        selection = select(Workspace.open(location), check_settings(DatasetChoice(**choice)))
        if split not in selection.splits:
            raise UserError(f"the {split} split has no morphs; run raymorph pairs --split {split}, then generate")
        self.workspace = selection.workspace
        self.framing = selection.framing
        self.transform = transform
        self.grey = grey_images(selection, [split])
        self.faces = [face for face in selection.bona_fide if face.split == split]
        self.shards: list[_MorphRows] = []
        for run, shard, table in selection.morphs("split"):
            row_numbers = np.flatnonzero(table["split"].to_numpy() == split).astype(np.int32)
            part = self.workspace.part("morphs", shard.name)
            self.shards.append(_MorphRows(part, selection.names[run.name], View(*run.view), row_numbers))
        morph_counts = [len(shard.row_numbers) for shard in self.shards]
        self.shard_starts = np.cumsum([len(self.faces), *morph_counts])
        """The index of each shard's first morph, and then the data set's length."""

    def __len__(self) -> int:
        return int(self.shard_starts[-1])

    @property
    def labels(self) -> torch.Tensor:
        """Each item's label."""
        return (torch.arange(len(self)) >= len(self.faces)).long()

    @property
    def methods(self) -> list[str]:
        """Each item's method as an export's folders name it: `bonafide`, `wali`, `landmark-splice-a` and so on."""
        methods = [BONA_FIDE] * len(self.faces)
        for shard in self.shards:
            methods += [shard.run_name] * len(shard.row_numbers)
        return methods

    def __getitem__(self, index: int) -> tuple[Any, int]:
        index = range(len(self))[index]  # This resolves a negative index, and refuses one that is out of range.
        if index < len(self.faces):
            return self.transform(self._read_photo(index)), 0
        return self.transform(self._read_morph(index)), 1

    def _read_photo(self, index: int) -> Image.Image:
        face = self.faces[index]
        stored = self.workspace.images([face])[0]
        return self.framing(stored, MASTER, face.face_id, self.grey.includes(face.face_id))

    def _read_morph(self, index: int) -> Image.Image:
        shard_index = int(np.searchsorted(self.shard_starts, index, "right")) - 1
        shard = self.shards[shard_index]
        row_number = int(shard.row_numbers[index - self.shard_starts[shard_index]])
        columns = ["morph_id", "face_a", "face_b", "image"]
        (morph,) = read_range(shard.part, columns, row_number, row_number + 1).to_pylist()
        is_grey = self.grey.includes(morph["morph_id"], morph["face_a"], morph["face_b"])
        return self.framing(morph["image"], shard.view, morph["morph_id"], is_grey)
