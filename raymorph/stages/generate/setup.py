"""What a worker needs to build a run's morpher. It is made by the driver and sent with the work."""

from dataclasses import dataclass

import torch

from raymorph.compute.hardware import best_device
from raymorph.errors import UserError, first_line
from raymorph.faces.outlines import Outlines
from raymorph.morphing.method import Method, Parts, Passes, Recipe
from raymorph.morphing.methods import METHODS
from raymorph.morphing.morpher import Morpher, default_batch
from raymorph.recognition.catalog import load_weighted
from raymorph.recognition.installed import InstalledSystem
from raymorph.storage.contents import FileContents
from raymorph.workspace.model_choice import Model
from raymorph.workspace.workspace import Workspace


@dataclass(frozen=True, kw_only=True)
class MethodSetup:
    """One run's method with the files of all its networks. None of them is loaded yet."""

    workspace: Workspace
    method_name: str
    recipe: Recipe
    model: Model | None
    systems: list[tuple[InstalledSystem, float]]
    extra_networks: dict[str, FileContents]
    batch: int | None
    """The value of `--batch`."""
    size: int
    """The side of the morphs in pixels."""
    master_size: int

    @property
    def method(self) -> Method:
        return METHODS[self.method_name]

    @property
    def passes(self) -> Passes:
        return self.method.passes(self.recipe)

    def batch_here(self) -> int:
        """The number of morphs to make together on this process's device."""
        return self.batch or default_batch(best_device().type == "cuda", self.size)

    def morpher(self, for_phase_1_only: bool = False) -> Morpher:
        """Loads the networks onto this process's device, and builds the morpher."""
        device = best_device()
        networks = {
            name: self.method.extra_networks[name].published.load_from(file).to(device)
            for name, file in self.extra_networks.items()
        }
        parts = Parts(
            generator=self.model.load().to(device) if self.model else None,
            systems=[(system.to(device), weight) for system, weight in load_weighted(self.systems)],
            find_outlines=Outlines() if self.method.uses_outlines else None,
            networks=networks,
            for_phase_1_only=for_phase_1_only,
        )
        return self.method.build(self.recipe, parts)

    def tested_morpher(self, for_phase_1_only: bool = False) -> Morpher:
        """The morpher, run once on a grey picture, so that one that can make nothing fails before a pair is blamed."""
        morpher = self.morpher(for_phase_1_only)
        count = min(2, self.batch_here())
        masters = torch.full((count, 3, 64, 64), 0.5, device=best_device())
        quick_morpher = morpher.with_at_most(1)
        try:
            faces = quick_morpher.invert_with_photos(masters)
            shape = tuple(quick_morpher.morph(faces, faces).shape)
        except torch.OutOfMemoryError:
            return morpher  # The first batches find the size that fits.
        except Exception as error:
            raise UserError(f"{self.method_name} cannot run ({type(error).__name__}: {first_line(error)})") from None
        expected = (count, 3, self.size, self.size)
        if self.model and shape != expected:
            raise UserError(f'"{self.model.name}" decodes to the shape {shape}, not {expected}; correct its size')
        return morpher
