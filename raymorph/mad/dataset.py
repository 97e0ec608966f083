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
    """The rows of one stored part that belong to the split."""

    part: StoragePath
    method: str
    view: View
    rows: np.ndarray


class MorphDataset(torch.utils.data.Dataset):
    """A split's images as `export` would write them, each with its label: 0 for bona fide, 1 for a morph.

    Of each morph it holds only a row number. `choice` takes `methods`, `pairs`, `medium`, `size` and `seed`.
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
            rows = np.flatnonzero(table["split"].to_numpy() == split).astype(np.int32)
            part = self.workspace.part("morphs", shard.name)
            self.shards.append(_MorphRows(part, selection.names[run.name], View(*run.view), rows))
        self.starts = np.cumsum([len(self.faces), *(len(shard.rows) for shard in self.shards)])

    def __len__(self) -> int:
        return int(self.starts[-1])

    @property
    def labels(self) -> torch.Tensor:
        """Each item's label."""
        return (torch.arange(len(self)) >= len(self.faces)).long()

    @property
    def methods(self) -> list[str]:
        """Each item's method as an export's folders name it: `bonafide`, `wali`, `landmark-splice-a` and so on."""
        methods = [BONA_FIDE] * len(self.faces)
        for shard in self.shards:
            methods += [shard.method] * len(shard.rows)
        return methods

    def __getitem__(self, index: int) -> tuple[Any, int]:
        index = range(len(self))[index]  # This resolves a negative index, and refuses one that is out of range.
        if index < len(self.faces):
            return self.transform(self._photo(index)), 0
        return self.transform(self._morph(index)), 1

    def _photo(self, index: int) -> Image.Image:
        face = self.faces[index]
        stored = self.workspace.images([face])[0]
        return self.framing(stored, MASTER, face.face_id, self.grey.includes(face.face_id))

    def _morph(self, index: int) -> Image.Image:
        number = int(np.searchsorted(self.starts, index, "right")) - 1
        shard = self.shards[number]
        row = int(shard.rows[index - self.starts[number]])
        morph = read_range(shard.part, ["morph_id", "face_a", "face_b", "image"], row, row + 1).to_pylist()[0]
        is_grey = self.grey.includes(morph["morph_id"], morph["face_a"], morph["face_b"])
        return self.framing(morph["image"], shard.view, morph["morph_id"], is_grey)
