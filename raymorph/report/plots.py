"""Score distributions and DET curves, as SVG files whose size does not grow with the scores."""

import io
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtri

from raymorph.metrics.detection import DetCurve
from raymorph.metrics.results import Attack
from raymorph.report.colours import BLACK, BLUE, GREEN, GREY, LIGHT_GREY, ORANGE, PURPLE, SKY_BLUE, VERMILION

HISTOGRAM_BINS = 50
CURVE_COLOURS = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY_BLUE, BLACK)
LINE_STYLES = ("-", "--", ":", "-.")
MAX_POINTS_PER_CURVE = 200
DET_TICKS_PERCENT = (0.1, 1, 5, 10, 20, 40, 60, 80, 95)
LONGEST_NAME_IN_TWO_COLUMNS = 24  # characters, in a legend


class _Histogram(NamedTuple):
    label: str
    scores: np.ndarray
    colour: str
    style: Literal["step", "stepfilled"] = "stepfilled"
    opacity: float = 0.55


def score_distributions(attack: Attack) -> bytes:
    """Histograms of one system's impostor, genuine, morph and worst-case scores, in that system's own unit."""
    calibration = attack.calibration

    def in_own_unit(similarities: np.ndarray) -> np.ndarray:
        return calibration.sign * similarities[np.isfinite(similarities)]

    first_medium_genuine_scores = next(iter(calibration.genuine_scores.values()))
    histograms = [
        _Histogram("Different people", in_own_unit(calibration.impostor_scores), GREY),
        _Histogram("Same person", in_own_unit(first_medium_genuine_scores), BLUE),
        _Histogram("Morphs", in_own_unit(attack.morph_scores), VERMILION),
        _Histogram("Worst case", in_own_unit(attack.bound_scores), BLACK, style="step", opacity=1),
    ]
    all_scores = np.concatenate([histogram.scores for histogram in histograms])
    edges = np.histogram_bin_edges(all_scores, HISTOGRAM_BINS).tolist()

    figure = Figure(figsize=(4.8, 2.9), layout="constrained")
    axes = figure.subplots()
    for label, scores, colour, style, opacity in histograms:
        if len(scores):
            axes.hist(scores, edges, density=True, histtype=style, color=colour, alpha=opacity, label=label)
    threshold = calibration.sign * calibration.first_threshold
    axes.axvline(threshold, color=BLACK, linestyle="--", linewidth=1, label="Threshold")
    if calibration.is_distance:
        axes.set_xlabel("Distance (accepted to the left)")
    else:
        axes.set_xlabel("Cosine similarity (accepted to the right)")
    axes.set_yticks([])
    axes.spines[["left", "top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    return _svg(figure)


def det_curves(curves: Mapping[str, DetCurve], all_names: Sequence[str]) -> bytes:
    """DET curves on normal deviate axes. The left and lower edges stand for no error.

    A curve's colour and line follow from its index in `all_names`, so they are the same in every panel of a page.
    """
    legend_columns = 2 if max(map(len, all_names)) <= LONGEST_NAME_IN_TWO_COLUMNS else 1
    legend_rows = math.ceil(len(curves) / legend_columns)
    figure = Figure(figsize=(4.8, 4.7 + 0.22 * legend_rows), layout="constrained")
    axes = figure.subplots()
    lowest_rate = _lowest_rate(curves.values())
    lines = []
    for name, curve in curves.items():
        colour_cycle, colour_index = divmod(all_names.index(name), len(CURVE_COLOURS))
        line_style = LINE_STYLES[colour_cycle % len(LINE_STYLES)]
        apcer, bpcer = _thinned_deviates(curve, lowest_rate)
        lines += axes.plot(apcer, bpcer, linewidth=1.3, color=CURVE_COLOURS[colour_index], linestyle=line_style)
    _set_det_axes(axes, lowest_rate)
    legend = figure.legend(lines, list(curves), loc="outside upper center", ncols=legend_columns, frameon=False)
    for text in legend.texts:
        text.set_parse_math(False)  # A name may hold dollar signs.
    return _svg(figure)


def _lowest_rate(curves: Iterable[DetCurve]) -> float:
    """The rate at which "no error" is drawn: half an error in the largest set of images, from 0.01 % to 2 %."""
    half_errors = [0.5 / len(side.scores) for curve in curves for side in curve.sides]
    return max(1e-4, min(0.02, *half_errors))


def _thinned_deviates(curve: DetCurve, lowest_rate: float) -> tuple[np.ndarray, np.ndarray]:
    """A curve's APCER and BPCER as normal deviates, at a limited number of points spread evenly along it."""
    apcer, bpcer = ndtri(np.clip(curve.points(), lowest_rate, 1 - lowest_rate))
    # APCER − BPCER only grows along a curve, so it serves as the position on it.
    start = 2 * ndtri(lowest_rate)
    positions = np.linspace(start, -start, MAX_POINTS_PER_CURVE)
    kept = np.unique(np.searchsorted(apcer - bpcer, positions).clip(max=len(apcer) - 1))
    return apcer[kept], bpcer[kept]


def _set_det_axes(axes: Axes, lowest_rate: float) -> None:
    ticks = np.array([tick for tick in DET_TICKS_PERCENT if lowest_rate < tick / 100 < 1 - lowest_rate])
    for axis, label in ((axes.xaxis, "APCER %"), (axes.yaxis, "BPCER %")):
        axis.set_ticks(ndtri(ticks / 100), [f"{tick:g}" for tick in ticks])
        axis.set_label_text(label)
    limits = (ndtri(lowest_rate) - 0.05, ndtri(0.95))
    axes.set(xlim=limits, ylim=limits)
    axes.grid(color=LIGHT_GREY)


def _svg(figure: Figure) -> bytes:
    """The figure as an SVG file. With a fixed salt and no date, the same figure always gives the same bytes."""
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "raymorph"}):
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()
