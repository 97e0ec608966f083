"""Running a sweep's trials on Ray Tune. Tune's own state is thrown away: the stored trials rebuild it."""

import logging
import tempfile
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import optuna
from optuna.distributions import FloatDistribution
from ray import tune
from ray.tune.search.optuna import OptunaSearch

from raymorph.errors import UserError, first_line
from raymorph.settings import Sweep
from raymorph.stages.cluster import cluster, ray_patches
from raymorph.stages.cluster.pool import actor_pool, gpus_for
from raymorph.stages.progress import progress_bar
from raymorph.stages.sweep.trial import Study, run_trial
from raymorph.training.wali_settings import SWEPT
from raymorph.workspace.sweeps import Trial, stored_trials

RANGES = {
    "pixel": (0.1, 10.0),
    "ffl": (0.1, 10.0),
    "fr": (1e-4, 1.0),
    "fr_morph": (1e-4, 1.0),
    "fr_morph_alpha": (1e-4, 1.0),
}
"""The lowest and highest value that the search tries for each γ."""
ONES = dict.fromkeys(SWEPT, 1.0)
"""γ = 1 for every loss, which the winner is compared with."""
RANDOM_TRIALS = 5  # before Optuna's model takes over
MAX_DEATHS_IN_A_TRIAL = 8  # in one trial


def search(study: Study, settings: Sweep) -> list[Trial]:
    """Runs the search's missing trials, and returns all its trials. The first two try the present γ and γ = 1."""
    trials = _search_trials(study)
    ended = sum(trial.status != "running" for trial in trials)
    missing = max(settings.trials, len(trials)) - ended
    if missing <= 0:
        return trials
    searcher = _searcher(study, trials, settings.seed)
    _run_trials(study, settings, "Searching", missing, ended, space={}, search_alg=searcher, num_samples=missing)
    return _search_trials(study)


def _search_trials(study: Study) -> list[Trial]:
    return [trial for trial in stored_trials(study.folder) if trial.purpose == "search"]


def _searcher(study: Study, trials: Sequence[Trial], seed: int) -> OptunaSearch:
    """An Optuna search that knows the results of the trials so far."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        # The seed changes with the trials so far, or a resumed search would propose its first trials again.
        sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=1000 * seed + len(trials))
        searcher = OptunaSearch(
            {name: FloatDistribution(low, high, log=True) for name, (low, high) in RANGES.items()},
            metric="objective",
            mode="max",
            points_to_evaluate=_first_gammas(study, trials),
            sampler=sampler,
        )
        for trial in trials:
            if trial.status != "running":
                searcher.add_evaluated_point(trial.gamma, trial.objective)
    return searcher


def _first_gammas(study: Study, trials: Sequence[Trial]) -> list[dict[str, float]]:
    """The γ to try before any that Optuna proposes: those of interrupted trials, the present γ, and γ = 1."""
    gammas = [trial.gamma for trial in trials if trial.status == "running"]
    begun = [trial.gamma for trial in trials]
    for gamma in (_present_gamma(study), ONES):
        if gamma not in begun and gamma not in gammas:
            gammas.append(gamma)
    return gammas


def _present_gamma(study: Study) -> dict[str, float]:
    """The γ of the training's settings, clamped to the ranges that are searched."""
    gamma = {}
    for name in SWEPT:
        low, high = RANGES[name]
        gamma[name] = min(max(getattr(study.job.settings.gamma, name), low), high)
    return gamma


def compare(study: Study, settings: Sweep, winner: Trial) -> list[Trial]:
    """Fine-tunes the winner's γ and γ = 1 on seeds that the search never used, and returns those trials.

    The winner's own score cannot serve, as it was picked for being the highest and so is partly luck.
    """
    planned = []
    for seed in range(winner.seed + 1, winner.seed + 1 + settings.fresh_seeds):
        planned.append(Trial(winner.gamma, seed, "winner", began=0))
        planned.append(Trial(ONES, seed, "ones", began=0))
    ended_names = {trial.name for trial in stored_trials(study.folder) if trial.status != "running"}
    missing = [trial for trial in planned if trial.name not in ended_names]
    if missing:
        configs = [trial.gamma | {"seed": trial.seed, "purpose": trial.purpose} for trial in missing]
        space = {"fixed": tune.grid_search(configs)}
        _run_trials(study, settings, "Fresh seeds", len(missing), len(planned) - len(missing), space)
    planned_names = {trial.name for trial in planned}
    return [trial for trial in stored_trials(study.folder) if trial.name in planned_names]


def _run_trials(
    study: Study, settings: Sweep, label: str, count: int, done: int, space: dict, **search_options: Any
) -> None:
    """Runs `count` trials on Ray Tune. The progress bar also counts the `done` ones of earlier commands."""
    with (
        cluster(),
        study.job.workspace.visibility_check() as check_visibility,
        ray_patches.no_tune_sigint_handler(),
        ray_patches.no_tune_output(),
        tempfile.TemporaryDirectory(prefix="raymorph-", ignore_cleanup_errors=True) as scratch,
        progress_bar(label, done + count, "trial", done) as bar,
        warnings.catch_warnings(action="ignore"),
    ):
        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
        pool = actor_pool(replace(settings, gpus_per_worker=gpus_for(settings)), count)
        trainable = tune.with_parameters(run_trial, study=study, pool=pool, check=check_visibility)
        watcher = _TrialWatcher(bar.update)
        tuner = tune.Tuner(
            tune.with_resources(trainable, {"cpu": pool.cpus, "gpu": pool.gpus}),
            param_space=space,
            tune_config=tune.TuneConfig(
                max_concurrent_trials=settings.workers or pool.size, reuse_actors=True, **search_options
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                stop=watcher,
                failure_config=tune.FailureConfig(max_failures=MAX_DEATHS_IN_A_TRIAL),
            ),
        )
        results = tuner.fit()
    if watcher.problems:
        raise UserError(watcher.problems[0])
    if results.errors:
        raise UserError(f"a trial kept failing ({first_line(results.errors[0])})")


class _TrialWatcher(tune.Stopper):
    """Counts the trials that end, and stops the sweep as soon as one reports a problem."""

    def __init__(self, advance_bar: Callable[[int], object]) -> None:
        self.advance_bar = advance_bar
        self.problems: list[str] = []

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its stopper for a restore that is never made, and a progress bar cannot be pickled.

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        if result["problem"]:
            self.problems.append(result["problem"])
        # A trial reports once. Tune then repeats that report with `done` set.
        self.advance_bar(0 if result.get("done") else 1)
        return False

    def stop_all(self) -> bool:
        return bool(self.problems)
