"""Score distributions and DET curves, as SVG files whose size does not grow with the scores."""

import io
import math
from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from scipy.special import ndtri

from raymorph.metrics.detection import Curve
from raymorph.metrics.results import Attack

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#1b1f24")
LINE_STYLES = ("-", "--", ":", "-.")
MOST_POINTS = 200  # on a curve


def distributions(attack: Attack) -> bytes:
    """One system's four kinds of score, in that system's own unit."""
    calibration = attack.calibration
    sign = -1 if calibration.is_distance else 1
    kinds = [
        ("Different people", calibration.impostors, "#8a8f98", "stepfilled"),
        ("Same person", next(iter(calibration.genuine.values())), "#0072b2", "stepfilled"),
        ("Morphs", attack.scores, "#d55e00", "stepfilled"),
        ("Worst case", attack.bound_scores, "#1b1f24", "step"),
    ]
    kinds = [(label, sign * scores[np.isfinite(scores)], *style) for label, scores, *style in kinds]  # type: ignore[misc]
    edges = np.histogram_bin_edges(np.concatenate([scores for _, scores, _, _ in kinds]), 50).tolist()

    figure = Figure(figsize=(4.8, 2.9), layout="constrained")
    axes = figure.subplots()
    for label, scores, colour, style in kinds:
        if len(scores):
            alpha = 1 if style == "step" else 0.55
            axes.hist(scores, edges, density=True, histtype=style, color=colour, alpha=alpha, label=label)  # type: ignore[arg-type]
    limit = next(iter(calibration.thresholds.values())).value
    axes.axvline(sign * limit, color="#1b1f24", linestyle="--", linewidth=1, label="Threshold")
    axes.set_xlabel("Distance (accepted to the left)" if sign < 0 else "Cosine similarity (accepted to the right)")
    axes.set_yticks([])
    axes.spines[["left", "top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    return _svg(figure)


def det_curves(curves: Mapping[str, Curve], all_names: Sequence[str]) -> bytes:
    """DET curves on normal deviate axes. The left and lower edges stand for no error.

    A curve's colour and line follow from its place in `all_names`, so they are the same in every panel of a page.
    """
    legend_columns = 2 if max(map(len, all_names)) <= 24 else 1
    legend_rows = math.ceil(len(curves) / legend_columns)
    figure = Figure(figsize=(4.8, 4.7 + 0.22 * legend_rows), layout="constrained")
    axes = figure.subplots()
    lines = []
    least = max(1e-4, min(0.02, *(0.5 / len(side.scores) for curve in curves.values() for side in curve.sides)))
    for name, curve in curves.items():
        points = ndtri(np.clip(curve.points(), least, 1 - least))
        along = np.linspace(2 * ndtri(least), -2 * ndtri(least), MOST_POINTS)
        kept = np.unique(np.searchsorted(points[0] - points[1], along).clip(max=points.shape[1] - 1))
        cycle, colour_index = divmod(all_names.index(name), len(COLOURS))
        line_style = LINE_STYLES[cycle % len(LINE_STYLES)]
        lines += axes.plot(*points[:, kept], linewidth=1.3, color=COLOURS[colour_index], linestyle=line_style)
    ticks = np.array([tick for tick in (0.1, 1, 5, 10, 20, 40, 60, 80, 95) if least < tick / 100 < 1 - least])
    for axis, name in ((axes.xaxis, "APCER %"), (axes.yaxis, "BPCER %")):
        axis.set_ticks(ndtri(ticks / 100), [f"{tick:g}" for tick in ticks])
        axis.set_label_text(name)
    ends = (ndtri(least) - 0.05, ndtri(0.95))
    axes.set(xlim=ends, ylim=ends)
    axes.grid(color="#e4e7eb")
    legend = figure.legend(lines, list(curves), loc="outside upper center", ncols=legend_columns, frameon=False)
    for text in legend.texts:
        text.set_parse_math(False)
    return _svg(figure)


def _svg(figure: Figure) -> bytes:
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "raymorph"}):
        figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return buffer.getvalue()
