"""What the settings of every generator's training have in common."""

from raymorph.settings import Resources


class TrainingSettings(Resources):
    """The settings that the training loop and `Trainer` read.

    Each family's dataclass declares them again, with its own defaults and limits. A snapshot stores them in the
    family's order, and its checksum names runs.
    """

    name: str
    size: int
    view: str
    batch: int
    optimiser: str
    learning_rate: float
    beta1: float
    decay_share: float
    balance: bool
    precision: str
    checkpoint_every: int
    seed: int

    def steps_for(self, photos: int) -> int:
        """The length of the training in steps, if an epoch has this many photos."""
        raise NotImplementedError

    def fr_systems(self) -> tuple[str, ...]:
        """The FR systems in the losses, each as NAME or NAME:WEIGHT."""
        return ()

    def check(self) -> None:
        """Raises a UserError if the settings do not go together."""
