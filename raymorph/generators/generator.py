"""What the morphing methods need of a trained generator."""

from dataclasses import dataclass, replace

import torch

from raymorph.layers import Frozen
from raymorph.views import View


@dataclass(frozen=True)
class Generator:
    encode: Frozen
    """Images of `view`, `size` pixels wide, to latents."""
    decode: Frozen
    view: View
    size: int

    def to(self, target: torch.device | torch.dtype) -> "Generator":
        return replace(self, encode=self.encode.to(target), decode=self.decode.to(target))
