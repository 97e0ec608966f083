"""detect: how well morph detectors do on each method, for each choice of methods to train on."""

from raymorph.mad.detectors import find_morph_detector
from raymorph.mad.selection import select
from raymorph.report.detection import Findings
from raymorph.report.store import store_results
from raymorph.settings import Detect
from raymorph.stages.cluster import shared_cluster
from raymorph.stages.detect.reference import reference_findings
from raymorph.stages.detect.user_scores import user_findings
from raymorph.stages.progress import Outcome, how_to_open_report, note
from raymorph.storage.paths import Location
from raymorph.validation import check_settings
from raymorph.workspace.tables import METRICS, parquet_bytes
from raymorph.workspace.workspace import Workspace


def detect(location: Location, settings: Detect | None = None) -> Outcome:
    """Measures the reference detectors, or the user's own scores, and writes their metrics and the report.

    A reference detector's scores are kept, so a second call trains only what is new.
    """
    workspace = Workspace.open(location)
    settings = check_settings(settings or workspace.settings.detect)
    for name in settings.detectors:
        find_morph_detector(name)  # This refuses an unknown name before any work is done.
    has_user_scores = bool(settings.scores or settings.revelio)
    with shared_cluster(), workspace.exclusive("testing detectors"):
        if has_user_scores:
            all_findings = [user_findings(workspace, settings)]
        else:
            all_findings = reference_findings(select(workspace, settings), settings)
        for findings in all_findings:
            _store(workspace, findings, settings.medium)
            _show(findings, in_full=has_user_scores)
    names = ", ".join(findings.detector for findings in all_findings)
    summary = f"Wrote the figures of {names} to {location}/metrics, and the report."
    return Outcome(summary, how_to_open_report(location, workspace.root))


def _store(workspace: Workspace, findings: Findings, medium: str) -> None:
    """Writes a detector's part of the metrics and its section of the report."""
    rows = [row for detection in findings.detections for row in detection.rows({"medium": medium})]
    metrics = parquet_bytes(METRICS, rows, findings.settings)
    store_results(workspace, findings.owner, metrics, ["detector"], {"findings": findings})


def _show(findings: Findings, in_full: bool) -> None:
    """Prints a detector's tables and warnings. The protocol and the operating points are printed only `in_full`."""
    if in_full:
        note(findings.protocol)
    for subsection in findings.subsections():
        for table in subsection.tables():
            if in_full or "bpcer" not in table.name:
                note(f"\n{subsection.title}. {table.title}:\n{table.markdown()}")
        for warning in subsection.warnings():
            note(warning)
