"""Score distributions."""

import io

import numpy as np
from matplotlib.figure import Figure

from raymorph.metrics.results import Attack


def distributions(attack: Attack) -> bytes:
    """An SVG of one system's four kinds of score, in that system's own unit."""
    calibration = attack.calibration
    sign = -1 if calibration.is_distance else 1
    kinds = [
        ("Different people", calibration.impostors, "#8a8f98", "stepfilled"),
        ("Same person", calibration.genuine, "#0072b2", "stepfilled"),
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
    axes.axvline(sign * calibration.threshold.value, color="#1b1f24", linestyle="--", linewidth=1, label="Threshold")
    axes.set_xlabel("Distance (accepted to the left)" if sign < 0 else "Cosine similarity (accepted to the right)")
    axes.set_yticks([])
    axes.spines[["left", "top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()
