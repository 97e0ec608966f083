"""What the settings of every generator's training have in common."""

from raymorph.settings import Resources


class TrainingSettings(Resources):
    """The settings that the training loop and `Trainer` read.

    A family's settings are a frozen dataclass that extends this class. It must declare `name`, `size` and `steps`.
    It declares any of the others again to make them flags, with its own defaults and limits. They are no fields here
    because a snapshot stores the fields in the family's order, and runs are named after the snapshot's checksum.
    """

    name: str
    size: int
    steps: int | None
    view: str = "wide"
    batch: int = 16
    optimiser: str = "adam"
    learning_rate: float = 1e-3
    beta1: float = 0.9
    decay_share: float = 0.0
    balance: bool = False
    precision: str = "auto"
    checkpoint_every: int = 500
    seed: int = 0

    def steps_for(self, photos: int) -> int:
        """The length of the training in steps, if an epoch has this many photos."""
        assert self.steps is not None, "a family whose steps may be None must override steps_for"
        return self.steps

    def fr_systems(self) -> tuple[str, ...]:
        """The FR systems in the losses, each as NAME or NAME:WEIGHT."""
        return ()

    def check(self) -> None:
        """Raises a UserError if the settings do not go together."""
