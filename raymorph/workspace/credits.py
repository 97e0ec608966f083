"""The models that a run's method used, and their terms."""

from collections.abc import Iterator

from raymorph.faces.detection import DLIB_WEIGHTS
from raymorph.morphing.methods import METHODS
from raymorph.workspace.runs import Run


def credits_of(run: Run) -> Iterator[tuple[str, str, str | None]]:
    """Each model's name, its role in the run, and its terms if they are known."""
    method = METHODS[run.method]
    if method.uses_outlines:
        yield "dlib", "Landmark predictor", DLIB_WEIGHTS.terms
    for name, network in method.extra_networks.items():
        yield name, network.role, network.published.weights.terms
    if method.family is None:
        return
    if run.training["subjects"]:
        yield run.model, "Generator", "Those of its training photos and FR systems"
    else:
        published = method.family.published.get(run.model)
        yield run.model, "Generator", published.weights.terms if published else None
