"""A sweep's trials, one small file each. They are all that a sweep needs to resume, its early stopping included."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from raymorph.errors import Damaged
from raymorph.storage.files import json_bytes, replace
from raymorph.storage.hashing import digest
from raymorph.storage.paths import StoragePath, list_files, map_in_threads
from raymorph.training.wali_settings import SWEPT
from raymorph.validation import read_yaml
from raymorph.workspace.records import REPAIR, read_record
from raymorph.workspace.tables import TRIALS, parquet_bytes

Purpose = Literal["search", "winner", "ones"]
"""The last two are the comparison on fresh seeds."""
ENOUGH_RIVALS = 2


@dataclass
class Trial:
    gamma: dict[str, float]
    seed: int
    purpose: Purpose
    began: float
    status: Literal["running", "stopped", "diverged", "finished"] = "running"
    reports: list[dict[str, float]] = field(default_factory=list)
    """The step, the objective and its two factors, at each rung reached."""

    @property
    def name(self) -> str:
        return digest(self.gamma, self.seed, self.purpose)[:10]

    @property
    def objective(self) -> float:
        return self.reports[-1]["objective"] if self.reports and self.status != "diverged" else 0.0

    def store(self, sweep: StoragePath) -> None:
        replace(sweep / "trials" / f"{self.name}.json", json_bytes(asdict(self)))

    def is_behind(self, trials: Sequence["Trial"]) -> bool:
        """Asynchronous successive halving: below the median of the others that reached its latest rung."""
        rung = len(self.reports) - 1
        others = (other for other in trials if other.purpose == "search" and other.name != self.name)
        rivals = [other.reports[rung]["objective"] for other in others if len(other.reports) > rung]
        return len(rivals) >= ENOUGH_RIVALS and self.objective < statistics.median(rivals)


def stored_trials(sweep: StoragePath) -> list[Trial]:
    files = (sweep / "trials" / name for name in list_files(sweep / "trials") if name.endswith(".json"))
    return sorted(map_in_threads(_read_trial, files), key=lambda trial: trial.began)


def _read_trial(path: StoragePath) -> Trial:
    try:
        return Trial(**read_record(path))
    except TypeError:
        raise Damaged(f"{path} is no trial; {REPAIR}") from None


def sweep_judges(root: StoragePath, training: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The records of the FR systems that judged the workspace's sweeps from which a model has its γ.

    `training` is the model's record. It does not say where its γ came from, so the values are matched.
    """
    gamma = training.get("settings", {}).get("gamma")
    if not gamma:
        return []
    judges = []
    for name in list_files(root / "sweeps", deep=True):
        if name.partition("/")[2] != "sweep.json":
            continue
        path = root / "sweeps" / name
        try:
            record = read_record(path)
            if _as_printed(gamma) in _chosen_gammas(path.parent, record["settings"]["train"]["gamma"]):
                judges.append(record["judge"])
        except (KeyError, TypeError, ValueError):
            raise Damaged(f"{path.parent} has a damaged sweep.json or best.yaml; {REPAIR}") from None
    return judges


def _chosen_gammas(sweep: StoragePath, starting_gamma: Mapping[str, float]) -> set[tuple[str, ...]]:
    """The γ that a user can have taken from a sweep: any that its search proposed, and any that won.

    More trials can change the winner, so `best.yaml` alone would not do. The two γ that every search starts with
    are known without it, and count only if they won.
    """
    trials = stored_trials(sweep)
    starting = {_as_printed(starting_gamma), _as_printed(dict.fromkeys(SWEPT, 1.0))}
    chosen = {_as_printed(trial.gamma) for trial in trials} - starting
    chosen |= {_as_printed(trial.gamma) for trial in trials if trial.purpose == "winner"}
    if (sweep / "best.yaml").is_file():
        chosen.add(_as_printed(read_yaml(sweep / "best.yaml")["train"]["gamma"]))
    return chosen


def _as_printed(gamma: Mapping[str, float]) -> tuple[str, ...]:
    """γ1 to γ5 to the two digits of the sweep's closing line, from which a user may have copied them."""
    return tuple(f"{float(gamma[name]):.2g}" for name in SWEPT)


def trials_table(trials: Sequence[Trial], record: object) -> bytes:
    rows = (
        {"trial": trial.name, "purpose": trial.purpose, "status": trial.status, "seed": trial.seed}
        | {f"gamma_{name}": value for name, value in trial.gamma.items()}
        | (trial.reports[-1] if trial.reports else {})
        | {"objective": trial.objective}
        for trial in trials
    )
    return parquet_bytes(TRIALS, rows, record)
