"""A sweep in one picture: the objective against each γ, over the steps, and on fresh seeds."""

import io
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from raymorph.report.colours import BLACK, BLUE, GREY, VERMILION
from raymorph.training.wali_settings import SWEPT
from raymorph.workspace.sweeps import Trial

STATUS_COLOURS = {"finished": BLUE, "stopped": GREY, "diverged": VERMILION}


def sweep_plots(search_trials: Sequence[Trial], fresh_trials: Sequence[Trial], judge: str) -> bytes:
    """The plots as a PNG file. `judge` names the FR system that measured the objective."""
    trials_by_status = {
        status: [trial for trial in search_trials if trial.status == status] for status in STATUS_COLOURS
    }
    figure = Figure(figsize=(13, 6), layout="constrained")
    *gamma_panels, step_panel, seed_panel, legend_panel = figure.subplots(2, 4, sharey=True).flat
    for panel, name in zip(gamma_panels, SWEPT, strict=True):
        _plot_against_gamma(panel, name, trials_by_status)
    _plot_over_steps(step_panel, trials_by_status)
    _plot_fresh_seeds(seed_panel, fresh_trials)
    _draw_legend(legend_panel, trials_by_status)
    figure.supylabel(f"Objective on {judge}", parse_math=False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return buffer.getvalue()


def _plot_against_gamma(panel: Axes, name: str, trials_by_status: dict[str, list[Trial]]) -> None:
    for status, trials in trials_by_status.items():
        weights = [trial.gamma[name] for trial in trials]
        objectives = [trial.objective for trial in trials]
        panel.scatter(weights, objectives, color=STATUS_COLOURS[status])
    panel.set_xlabel(f"γ{SWEPT.index(name) + 1}: {name}")
    panel.set_xscale("log")
    panel.tick_params(which="minor", labelbottom=False)


def _plot_over_steps(panel: Axes, trials_by_status: dict[str, list[Trial]]) -> None:
    for status, trials in trials_by_status.items():
        for trial in trials:
            steps = [report["step"] for report in trial.reports]
            objectives = [report["objective"] for report in trial.reports]
            panel.plot(steps, objectives, ".-", color=STATUS_COLOURS[status])
    panel.set_xlabel("Fine-tuning step")


def _plot_fresh_seeds(panel: Axes, trials: Sequence[Trial]) -> None:
    columns = [1 if trial.purpose == "ones" else 0 for trial in trials]
    panel.scatter(columns, [trial.objective for trial in trials], color=BLACK)
    panel.set(xlabel="Fresh seeds", xticks=[0, 1], xticklabels=["The winner", "γ = 1"], xlim=(-0.5, 1.5))


def _draw_legend(panel: Axes, trials_by_status: dict[str, list[Trial]]) -> None:
    for status, trials in trials_by_status.items():
        panel.scatter([], [], color=STATUS_COLOURS[status], label=f"{status}: {len(trials)}")
    panel.axis("off")
    panel.legend(loc="center", frameon=False, title="Trials")
