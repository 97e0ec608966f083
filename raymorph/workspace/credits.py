"""The models that a run's method used, and their terms."""

from collections.abc import Iterator

from raymorph.faces.detection import DLIB_WEIGHTS
from raymorph.generators.published import PUBLISHED
from raymorph.morphing.methods import METHODS
from raymorph.workspace.runs import Run


def credits_of(run: Run) -> Iterator[tuple[str, str, str | None]]:
    """Each model's name, its part in the run, and its terms if they are known."""
    kind = METHODS[run.method]
    if kind.warps:
        yield "dlib", "Landmark predictor", DLIB_WEIGHTS.terms
    if kind.perceptual:
        yield "vgg16", "Perceptual loss", PUBLISHED["vgg16"][0].terms
    if kind.family and run.training["subjects"]:
        yield run.model, "Generator", "Those of its training photos and FR systems"
    elif kind.family:
        yield run.model, "Generator", PUBLISHED[run.model][0].terms if run.model in PUBLISHED else None
