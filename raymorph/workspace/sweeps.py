"""A sweep's stored files: its trials, and which models have their γ from it.

Each trial is one small file. Those are all that a sweep needs to resume, its early stopping included.
"""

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

SWEEP_FILE = "sweep.json"
"""The record of what a sweep began with."""
BEST_FILE = "best.yaml"
"""The winner's γ, as settings that `train` takes."""
FEWEST_RIVALS = 2
"""A trial is only stopped early once this many others have reached its rung."""

Purpose = Literal["search", "winner", "ones"]
"""Why a trial is run: to search, or to compare the winner's γ with γ = 1 on a fresh seed."""


@dataclass
class Trial:
    """One fine-tuning with one γ. Its fields are the keys of its JSON file."""

    gamma: dict[str, float]
    seed: int
    purpose: Purpose
    began: float
    """The time at which it began, in seconds since the epoch."""
    status: Literal["running", "stopped", "diverged", "finished"] = "running"
    reports: list[dict[str, float]] = field(default_factory=list)
    """The step, the objective and its two factors, at each rung (a step at which trials are judged) reached."""

    @property
    def name(self) -> str:
        """A hash that is the same whenever this trial is proposed."""
        return digest(self.gamma, self.seed, self.purpose)[:10]

    @property
    def objective(self) -> float:
        """The latest objective. It is 0 if the trial diverged or has not been judged yet."""
        return self.reports[-1]["objective"] if self.reports and self.status != "diverged" else 0.0

    def store(self, sweep_folder: StoragePath) -> None:
        """Writes the trial's file, in place of any earlier state."""
        replace(sweep_folder / "trials" / f"{self.name}.json", json_bytes(asdict(self)))

    def is_behind(self, trials: Sequence[Trial]) -> bool:
        """Whether it is below the median of the other search trials at its latest rung, and should be stopped.

        This is asynchronous successive halving.
        """
        rung = len(self.reports) - 1
        others = (other for other in trials if other.purpose == "search" and other.name != self.name)
        rivals = [other.reports[rung]["objective"] for other in others if len(other.reports) > rung]
        return len(rivals) >= FEWEST_RIVALS and self.objective < statistics.median(rivals)


def stored_trials(sweep_folder: StoragePath) -> list[Trial]:
    """A sweep's trials, in the order in which they began."""
    folder = sweep_folder / "trials"
    paths = (folder / name for name in list_files(folder) if name.endswith(".json"))
    return sorted(map_in_threads(_read_trial, paths), key=lambda trial: trial.began)


def _read_trial(path: StoragePath) -> Trial:
    try:
        return Trial(**read_record(path))
    except TypeError:
        raise Damaged(f"{path} is not the record of a trial; {REPAIR}") from None


def sweep_judges(root: StoragePath, training: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The records of the FR systems that judged the workspace's sweeps from which a model has its γ.

    `training` is the model's record. It does not say where its γ came from, so the values are matched.
    """
    gamma = training.get("settings", {}).get("gamma")
    if not gamma:
        return []
    judges = []
    for name in list_files(root / "sweeps", deep=True):
        sweep_name, _, file_name = name.partition("/")
        if file_name != SWEEP_FILE:
            continue
        sweep_folder = root / "sweeps" / sweep_name
        try:
            record = read_record(sweep_folder / SWEEP_FILE)
            starting_gamma = record["settings"]["train"]["gamma"]
            if _as_printed(gamma) in _chosen_gammas(sweep_folder, starting_gamma):
                judges.append(record["judge"])
        except KeyError, TypeError, ValueError:
            raise Damaged(f"{sweep_folder} has a damaged {SWEEP_FILE} or {BEST_FILE}; {REPAIR}") from None
    return judges


def _chosen_gammas(sweep_folder: StoragePath, starting_gamma: Mapping[str, float]) -> set[tuple[str, ...]]:
    """The γ that a user can have taken from a sweep: any that its search proposed, and any that won.

    More trials can change the winner, so `best.yaml` alone would not do. The two γ that every search starts with
    are known without it, and count only if they won.
    """
    trials = stored_trials(sweep_folder)
    starting = {_as_printed(starting_gamma), _as_printed(dict.fromkeys(SWEPT, 1.0))}
    chosen = {_as_printed(trial.gamma) for trial in trials} - starting
    chosen |= {_as_printed(trial.gamma) for trial in trials if trial.purpose == "winner"}
    if (sweep_folder / BEST_FILE).is_file():
        chosen.add(_as_printed(read_yaml(sweep_folder / BEST_FILE)["train"]["gamma"]))
    return chosen


def _as_printed(gamma: Mapping[str, float]) -> tuple[str, ...]:
    """γ1 to γ5 to the two digits of the sweep's closing line, from which a user may have copied them."""
    return tuple(f"{float(gamma[name]):.2g}" for name in SWEPT)


def trials_table(trials: Sequence[Trial], record: object) -> bytes:
    """A Parquet file with a row for each trial, and the sweep's record in its footer."""
    return parquet_bytes(TRIALS, map(_trial_row, trials), record)


def _trial_row(trial: Trial) -> dict[str, Any]:
    row: dict[str, Any] = {"trial": trial.name, "purpose": trial.purpose, "status": trial.status, "seed": trial.seed}
    for name, value in trial.gamma.items():
        row[f"gamma_{name}"] = value
    if trial.reports:
        row |= trial.reports[-1]
    row["objective"] = trial.objective  # A trial that diverged scores 0, whatever it last reported.
    return row
