"""What `verify` can find, and how each kind of lost file comes back."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple


class RunOnPairSet(NamedTuple):
    """The names of a run and of one pair set that it morphs."""

    run: str
    pair_set: str


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong in a workspace. The fields after its text tell a repair what to do."""

    text: str
    file: str | None = None
    """The file that is missing or unsound, by its path in the workspace."""
    is_stray: bool = False
    """Whether that file should not be there at all."""
    to_generate: RunOnPairSet | None = None
    """The run that lacks morphs of a pair set."""
    stem_without_plan: str | None = None
    """The `shard_stem` of shards whose plan is lost."""

    @property
    def is_repairable(self) -> bool:
        """Whether a repair has anything to try."""
        return bool(self.file or self.to_generate or self.stem_without_plan)


def without_advice(error: Exception) -> str:
    """What an error says is wrong, without the advice after its last semicolon, which is to run `verify`."""
    description, _, _ = str(error).rpartition("; ")
    return description or str(error)


class Remedy(NamedTuple):
    """How a lost file comes back, if a repair cannot restore it."""

    kind: Literal["needed", "derived", "gone"]
    """A `needed` file stays a problem until it is back. The workspace is sound without a `derived` file, which a
    command can make again, and without one that is `gone`, which nothing can."""
    advice: str


_PREPARE = Remedy("derived", "Run your raymorph prepare command again")  # splits/ goes on expecting lost faces.
_EVALUATE = Remedy("derived", "Run your raymorph evaluate command again")
_DETECT = Remedy("derived", "Run your raymorph detect command again")
_SWEEP = Remedy("derived", "Run your raymorph sweep command again")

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
    "sweeps/*/trials.parquet": _SWEEP,
    "sweeps/*/plots.png": _SWEEP,
    "models/*/training.json": Remedy("derived", "Delete that unfinished model's folder, and train it again"),
    "models/*/model.safetensors": Remedy("needed", "Run your raymorph train command again"),
}
"""The remedies by a pattern for the file's path in the workspace. The first pattern that matches holds."""
GONE = Remedy("gone", "Gone for good")


def remedy_for(file: str) -> Remedy:
    """The remedy for a lost file, given by its path in the workspace."""
    for pattern, remedy in REMEDIES.items():
        if fnmatchcase(file, pattern):
            return remedy
    return GONE
