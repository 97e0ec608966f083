"""A sweep in one picture: the objective against each γ, over the steps, and on fresh seeds."""

import io
from collections.abc import Sequence

from matplotlib.figure import Figure

from raymorph.training.wali_settings import SWEPT
from raymorph.workspace.sweeps import Trial

COLOURS = {"finished": "#0072b2", "stopped": "#8a8f98", "diverged": "#d55e00"}


def sweep_plots(searched: Sequence[Trial], fresh: Sequence[Trial], judge: str) -> bytes:
    figure = Figure(figsize=(13, 6), layout="constrained")
    *by_gamma, curves, seeds, key = figure.subplots(2, 4, sharey=True).flat
    for status, colour in COLOURS.items():
        own = [trial for trial in searched if trial.status == status]
        for number, (axes, name) in enumerate(zip(by_gamma, SWEPT, strict=True), 1):
            axes.scatter([trial.gamma[name] for trial in own], [trial.objective for trial in own], color=colour)
            axes.set_xlabel(f"γ{number}: {name}")
        for trial in own:
            curves.plot(*([one[name] for one in trial.reports] for name in ("step", "objective")), ".-", color=colour)
        key.scatter([], [], color=colour, label=f"{status}: {len(own)}")
    for axes in by_gamma:
        axes.set_xscale("log")
        axes.tick_params(which="minor", labelbottom=False)
    curves.set_xlabel("Fine-tuning step")
    seeds.scatter([trial.purpose == "ones" for trial in fresh], [trial.objective for trial in fresh], color="#1b1f24")
    seeds.set(xlabel="Fresh seeds", xticks=[0, 1], xticklabels=["The winner", "γ = 1"], xlim=(-0.5, 1.5))
    key.axis("off")
    key.legend(loc="center", frameon=False, title="Trials")
    figure.supylabel(f"Objective on {judge}", parse_math=False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return buffer.getvalue()
