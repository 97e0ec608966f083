"""Whether an FR system recognises its own people, without which its morph rates say nothing.

A system that rejects genuine photos rejects morphs too, and would pass for a resistant one.
"""

from raymorph.metrics.intervals import Estimate

HIGHEST_FNMR = 0.2
"""The highest FNMR at which a system still gives headline figures.

Sound systems stay under 5 % on ORL, even at an FMR of 0.01 %. The rest is room for harder photos.
"""

WITHHELD = "withheld (high FNMR)"
"""The text that replaces a figure of a system that does not recognise its people."""


def recognises(fnmr: Estimate) -> bool:
    """Whether a system with this FNMR gives headline figures. The measured rate decides, however few comparisons."""
    return fnmr.value <= HIGHEST_FNMR


def why_withheld(system: str, fnmr: Estimate, is_threshold_given: bool, conditions: str = "") -> str:
    """One line on why a system's figures are withheld, and what to check. `conditions` says where the FNMR holds."""
    if is_threshold_given:
        remedy = "check the threshold that you gave"
    else:
        remedy = "check the system's weights and settings, and that no photo is filed under the wrong subject"
    if fnmr.low <= HIGHEST_FNMR:
        remedy += ", or add photos, as so few comparisons leave the rate uncertain"
    where = f" {conditions}" if conditions else ""
    rejected_count = round(fnmr.value * fnmr.n)
    return (
        f"{system} does not recognise its own people{where}: it rejects {rejected_count:,} of {fnmr.n:,} "
        f"genuine comparisons (FNMR {100 * fnmr.value:.1f} %, over the limit of {100 * HIGHEST_FNMR:g} %). "
        f"It would reject morphs too, so its headline figures are withheld; {remedy}"
    )
