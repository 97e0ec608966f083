"""The `sweep` command: searches for the loss weights γ1–γ5 that make the best morphs of validation subjects.

Every trial fine-tunes the same base checkpoint. `preparation` sets up what the trials share, `tuning` runs them on
Ray Tune, and `trial` is what one of them does.
"""

import statistics
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace

import yaml

from raymorph.errors import UserError
from raymorph.settings import Sweep
from raymorph.stages.cluster import shared_cluster
from raymorph.stages.progress import Outcome, counted
from raymorph.stages.sweep.preparation import prepare_study
from raymorph.stages.sweep.trial import Study
from raymorph.stages.sweep.tuning import compare, search
from raymorph.storage import files
from raymorph.storage.paths import Location
from raymorph.training.wali_settings import Train
from raymorph.validation import check_plain_name, check_settings
from raymorph.workspace import inventory
from raymorph.workspace.sweeps import BEST_FILE, Trial, stored_trials, trials_table
from raymorph.workspace.upgrade import upgrade
from raymorph.workspace.workspace import Workspace


def sweep(location: Location, settings: Sweep | None = None, train: Train | None = None) -> Outcome:
    """Searches for the best γ for the training `train`. Run again, a sweep goes on from its stored trials."""
    workspace = Workspace.open(location)
    settings = check_settings(settings or workspace.settings.sweep)
    train = check_settings(train or workspace.settings.train)
    folder = workspace.root / "sweeps" / check_plain_name(settings.name, "sweep")
    with workspace.exclusive(f'sweeping "{settings.name}"'), shared_cluster(), _updating_inventory(workspace, settings):
        study = prepare_study(workspace, folder, settings, train)
        search_trials = search(study, settings)
        winner = _winner(search_trials)
        fresh_trials = compare(study, settings, winner) if winner else []
        _store_table_and_plots(study, search_trials, fresh_trials)
        if not winner:
            raise UserError(
                f"no trial made faces that resemble their sources (see {folder}/trials.parquet); "
                "sweep under another --name with more --train.steps"
            )
        best_settings = {"train": {"gamma": asdict(replace(train.gamma, **winner.gamma))}}
        files.replace(folder / BEST_FILE, yaml.safe_dump(best_settings, sort_keys=False).encode())

    shown_folder = f"{location}/sweeps/{settings.name}"
    gamma = ", ".join(f"{name} {value:.2g}" for name, value in winner.gamma.items())
    trial_count = counted(len(search_trials), "trial")
    sentences = [f"The best of {trial_count} scores {winner.objective:.4f} on {study.judge.name} with {gamma}."]
    if fresh_trials:
        sentences.append(_fresh_seed_verdict(fresh_trials, settings.fresh_seeds))
    sentences.append(f"The table and plots are in {shown_folder}.")
    return Outcome(" ".join(sentences), f"raymorph train {location} --name tuned --config {shown_folder}/{BEST_FILE}")


@contextmanager
def _updating_inventory(workspace: Workspace, settings: Sweep) -> Iterator[None]:
    """Lists a sweep's files in the inventory when it ends.

    A sweep that is refused or finds no winner has files worth keeping too, so a UserError waits until they are listed.
    """
    prefix = f"sweeps/{settings.name}/"
    upgrade(workspace)
    inventory.require_intact(workspace, prefix)
    delayed_error = None
    with inventory.changing(workspace, prefix):
        try:
            yield
        except UserError as error:
            delayed_error = error
    if delayed_error:
        raise delayed_error


def _winner(trials: Sequence[Trial]) -> Trial | None:
    """The finished trial with the highest objective, or None if no finished trial scored above 0."""
    candidates = [trial for trial in trials if trial.status == "finished" and trial.objective > 0]
    return max(candidates, key=lambda trial: trial.objective, default=None)


def _store_table_and_plots(study: Study, search_trials: Sequence[Trial], fresh_trials: Sequence[Trial]) -> None:
    # Imported here because the trials' workers import this module too, and should not have to load matplotlib.
    from raymorph.report.sweep_plots import sweep_plots

    files.replace(study.folder / "trials.parquet", trials_table(stored_trials(study.folder), study.job.record))
    files.replace(study.folder / "plots.png", sweep_plots(search_trials, fresh_trials, study.judge.name))


def _fresh_seed_verdict(fresh_trials: Sequence[Trial], seed_count: int) -> str:
    """A sentence on whether the winner's γ beats γ = 1 on the seeds that the search never used."""
    winner_mean = statistics.mean(trial.objective for trial in fresh_trials if trial.purpose == "winner")
    ones_mean = statistics.mean(trial.objective for trial in fresh_trials if trial.purpose == "ones")
    beats = "beats" if winner_mean > ones_mean else "does NOT beat"
    return f"On {counted(seed_count, 'fresh seed')} it {beats} γ = 1: {winner_mean:.4f} against {ones_mean:.4f}."
