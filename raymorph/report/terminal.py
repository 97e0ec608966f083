"""The summary of an evaluation that is printed in the terminal."""

from collections.abc import Iterator, Sequence

from raymorph.faces.media import medium_title
from raymorph.metrics.genuine import WITHHELD
from raymorph.metrics.results import Attack, MorphGroup
from raymorph.metrics.vulnerability import FigureKey
from raymorph.report.vulnerability import VulnerabilityReport


def terminal_summary(groups: Sequence[MorphGroup], report: VulnerabilityReport) -> Iterator[str]:
    """A line for each group, the runs that were left out, the methods side by side, and why figures are withheld."""
    for group in groups:
        yield _group_line(group, report.media[0])
    yield from report.left_out_notes
    for table in report.comparison_tables():
        yield f"\n{table.title} (white-box figures are *starred*):\n{table.markdown()}\n"
    for reason in report.reasons_withheld():
        yield f"{reason}."


def _group_line(group: MorphGroup, medium: str) -> str:
    rates = ", ".join(_mmpmr_text(group, attack, medium) for attack in group.attacks_black_box_first())
    mmpmr = f"MMPMR, {medium_title(medium)}: {rates or 'none, as their subjects have no probe photos'}"
    if not group.run:
        return f'"{group.pair_set}" has no finished morphs. The worst-case bound on its {mmpmr}'
    people = "unseen people" if group.is_unseen else "people seen in training"
    return (
        f'{group.run} on "{group.pair_set}", {group.count:,} morphs of {people}: '
        f"a face is found in {group.face_found.value:.1%}; {mmpmr}"
    )


def _mmpmr_text(group: MorphGroup, attack: Attack, medium: str) -> str:
    """One system's MMPMR and its bound, at the first FMR."""
    fmr = attack.calibration.first_fmr
    if not attack.calibration.recognises(fmr, medium):
        return f"{attack.system} {WITHHELD}"
    figure = FigureKey("mmpmr", attack.system, fmr, medium)
    bound = group.figures[figure.bound()].value
    if not group.run:
        return f"{attack.system} {bound:.1%}"
    return f"{attack.system} ({attack.role}) {group.figures[figure].value:.1%} against a bound of {bound:.1%}"
