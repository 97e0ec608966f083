"""Running a sweep's trials on Ray Tune. Tune's own state is thrown away: the stored trials rebuild it."""

import logging
import os
import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import optuna
from optuna.distributions import FloatDistribution
from ray import tune
from ray.tune.search.optuna import OptunaSearch

from raymorph.errors import UserError, first_line
from raymorph.settings import Sweep
from raymorph.stages.cluster import cluster
from raymorph.stages.cluster.pool import actor_pool, gpus_for
from raymorph.stages.progress import progress_bar
from raymorph.stages.sweep.trial import Study, run_trial
from raymorph.training.wali_settings import SWEPT
from raymorph.workspace.sweeps import Trial, stored_trials

RANGES = {"pixel": (0.1, 10.0), "ffl": (0.1, 10.0)} | dict.fromkeys(SWEPT[2:], (1e-4, 1.0))
ONES = dict.fromkeys(SWEPT, 1.0)
RANDOM_TRIALS = 5  # before Optuna's model takes over
MOST_DEATHS = 8  # of one trial's worker


def search(study: Study, settings: Sweep) -> list[Trial]:
    """Runs the trials that are missing, and returns all. The first two are the present γ and γ = 1."""
    trials = [trial for trial in stored_trials(study.folder) if trial.purpose == "search"]
    ended = [trial for trial in trials if trial.status != "running"]
    if (missing := max(settings.trials, len(trials)) - len(ended)) <= 0:
        return trials
    present = {name: getattr(study.job.settings.gamma, name) for name in SWEPT}
    present = {name: min(max(value, RANGES[name][0]), RANGES[name][1]) for name, value in present.items()}
    first = [trial.gamma for trial in trials if trial.status == "running"]
    for gamma in (present, ONES):
        if gamma not in first + [trial.gamma for trial in ended]:
            first.append(gamma)

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        searcher = OptunaSearch(
            {name: FloatDistribution(*limits, log=True) for name, limits in RANGES.items()},
            metric="objective",
            mode="max",
            points_to_evaluate=first,
            # With the same seed, a resumed search would propose its first trials again.
            sampler=optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=1000 * settings.seed + len(trials)),
        )
        for trial in ended:
            searcher.add_evaluated_point(trial.gamma, trial.objective)
    _tune(study, settings, "Searching", missing, len(ended), {}, search_alg=searcher, num_samples=missing)
    return [trial for trial in stored_trials(study.folder) if trial.purpose == "search"]


def compare(study: Study, settings: Sweep, winner: Trial) -> list[Trial]:
    """Fine-tunes the winner's γ and γ = 1 on seeds that the search never used: its own score is lucky by selection."""
    seeds = range(winner.seed + 1, winner.seed + 1 + settings.fresh_seeds)
    wanted = [one for seed in seeds for one in (Trial(winner.gamma, seed, "winner", 0), Trial(ONES, seed, "ones", 0))]
    ended = {trial.name for trial in stored_trials(study.folder) if trial.status != "running"}
    if todo := [one.gamma | {"seed": one.seed, "purpose": one.purpose} for one in wanted if one.name not in ended]:
        _tune(study, settings, "Fresh seeds", len(todo), len(wanted) - len(todo), {"fixed": tune.grid_search(todo)})
    return [trial for trial in stored_trials(study.folder) if trial.name in {one.name for one in wanted}]


def _tune(study: Study, settings: Sweep, label: str, count: int, done: int, space: dict, **how: Any) -> None:
    quiet = {"TUNE_DISABLE_SIGINT_HANDLER": "1", "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1"}
    quiet["RAY_AIR_NEW_OUTPUT"] = "0"  # The newer output names the scratch folder even at verbose=0.
    with (
        cluster(),
        study.job.workspace.visibility_check() as check,
        patch.dict(os.environ, quiet),
        tempfile.TemporaryDirectory(prefix="raymorph-", ignore_cleanup_errors=True) as scratch,
        progress_bar(label, done + count, "trial", done) as bar,
        warnings.catch_warnings(action="ignore"),
    ):
        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
        pool = actor_pool(replace(settings, gpus_per_worker=gpus_for(settings)), count)
        trainable = tune.with_parameters(run_trial, study=study, pool=pool, check=check)
        follower = _Follower(bar.update)
        results = tune.Tuner(
            tune.with_resources(trainable, {"cpu": pool.cpus, "gpu": pool.gpus}),
            param_space=space,
            tune_config=tune.TuneConfig(max_concurrent_trials=settings.workers or pool.size, reuse_actors=True, **how),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                stop=follower,
                failure_config=tune.FailureConfig(max_failures=MOST_DEATHS),
            ),
        ).fit()
    problems: Sequence[str] = follower.problems or [f"a trial kept failing ({first_line(e)})" for e in results.errors]
    if problems:
        raise UserError(problems[0])


class _Follower(tune.Stopper):
    """Counts the trials that end, and ends the sweep at the first complaint."""

    def __init__(self, count: Any) -> None:
        self.count, self.problems = count, list[str]()

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles it for a restore that is never made.

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        self.problems += filter(None, [result["problem"]])
        self.count(0 if result.get("done") else 1)
        return False

    def stop_all(self) -> bool:
        return bool(self.problems)
