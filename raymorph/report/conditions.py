"""The words for the conditions under which a vulnerability figure holds."""

from raymorph.faces.media import medium_title
from raymorph.metrics.results import Calibration, MorphGroup


def operating_point(fmr: float | None) -> str:
    """Where the thresholds are set, in words that can follow "at". With no FMR, they are the user's."""
    return f"FMR < {100 * fmr:g} %" if fmr else "your thresholds"


def system_operating_point(calibration: Calibration, fmr: float | None) -> str:
    """The `operating_point` of one system. A threshold that the user gave has no FMR."""
    return operating_point(None if calibration.is_threshold_given else fmr)


def joint_conditions(group: MorphGroup, fmr: float | None, medium: str) -> str:
    """What a figure over all systems holds for: the FMR, the medium, and any systems that it leaves out."""
    conditions = f"{operating_point(fmr)}, {medium_title(medium)}"
    left_out = [attack.system for attack in group.attacks if not attack.calibration.recognises(fmr, medium)]
    return f"{conditions}, without {' and '.join(left_out)}" if left_out else conditions
