"""The families of generators. A new one is a file here and a line in `FAMILIES`."""

from raymorph.families import stylegan2, vqgan, wali
from raymorph.families.family import Family, Training
from raymorph.training.settings import TrainingSettings

FAMILIES: dict[str, Family] = {
    "wali": wali.WALI,
    "vqgan": vqgan.VQGAN,
    "stylegan2": stylegan2.STYLEGAN2,
}


def trainable() -> dict[str, Family]:
    """The families that `raymorph train` can train. The first is its default."""
    return {name: family for name, family in FAMILIES.items() if family.training}


def training_of(settings: TrainingSettings) -> tuple[Family, Training]:
    """The family that these settings train, and how it is trained."""
    for family in FAMILIES.values():
        if family.training and type(settings) is family.training.settings:
            return family, family.training
    raise TypeError(f"{type(settings).__name__} is not the settings of any family's training")


def train_command(family: Family, workspace: object) -> str:
    """The command that trains a model of the family."""
    is_default = family.name == next(iter(trainable()))
    return f"raymorph train {workspace}" if is_default else f"raymorph train {workspace} --generator {family.name}"
