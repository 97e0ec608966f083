"""What `verify` can find, and how each kind of lost file comes back."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong in a workspace. The fields after its text tell a repair what to do."""

    text: str
    file: str | None = None
    """The file that is missing or unsound, by its path in the workspace."""
    is_stray: bool = False
    """Whether that file should not be there at all."""
    unmade: tuple[str, str] | None = None
    """The run and the pair set that lack morphs."""
    unplanned: str | None = None
    """How the names of the shards begin that have lost their plan."""

    @property
    def has_remedy(self) -> bool:
        return bool(self.file or self.unmade or self.unplanned)


def damage(error: Exception) -> str:
    """What an error says is wrong, without its advice to run `verify`."""
    return str(error).rpartition("; ")[0] or str(error)


class Remedy(NamedTuple):
    """How a lost file comes back, if a repair cannot restore it."""

    kind: Literal["needed", "derived", "gone"]
    """A `needed` file stays a problem until it is back. The workspace is sound without the other kinds."""
    advice: str


_PREPARE = Remedy("derived", "Run your raymorph prepare command again")  # splits/ goes on expecting lost faces.
_EVALUATE = Remedy("derived", "Run your raymorph evaluate command again")
_DETECT = Remedy("derived", "Run your raymorph detect command again")

REMEDIES = {
    "faces/*": _PREPARE,
    "rejects/*": _PREPARE,
    "collections/*": _PREPARE,
    "pairs/*": Remedy("needed", "Run your raymorph pairs commands again, in their order"),
    "runs/*": Remedy("derived", "Run your raymorph generate or import command again"),
    "latents/*": Remedy("derived", "Do nothing: raymorph generate inverts faces again when it needs them"),
    "embeddings/*": _EVALUATE,
    "morph_embeddings/*": _EVALUATE,
    "detections/*": _EVALUATE,
    "metrics/vulnerability.parquet": _EVALUATE,
    "tables/vulnerability/*": _EVALUATE,
    "report/?-vulnerability-*": _EVALUATE,
    "report.html": _EVALUATE,
    "metrics/*": _DETECT,
    "tables/*": _DETECT,
    "report/*": _DETECT,
    "detector_scores/*": _DETECT,
    "reconstructions/*": _DETECT,
    "sweeps/*/trials.parquet": Remedy("derived", "Run your raymorph sweep command again"),
    "sweeps/*/plots.png": Remedy("derived", "Run your raymorph sweep command again"),
    "models/*/training.json": Remedy("derived", "Delete that unfinished model's folder, and train it again"),
    "models/*/model.safetensors": Remedy("needed", "Run your raymorph train command again"),
}
"""By pattern of the path. The first that fits holds."""
GONE = Remedy("gone", "Gone for good")


def remedy_for(file: str) -> Remedy:
    return next((remedy for pattern, remedy in REMEDIES.items() if fnmatchcase(file, pattern)), GONE)
