"""Storing what `evaluate` or `detect` has found: its part of `metrics/`, and its sections of the report."""

from collections.abc import Mapping, Sequence
from typing import Any

from raymorph.report.page import publish, section_file
from raymorph.storage import files
from raymorph.workspace import inventory
from raymorph.workspace.workspace import Workspace


def store_results(
    workspace: Workspace, owner: str, metrics: bytes, sections: Sequence[str], values: Mapping[str, Any]
) -> None:
    """Replaces the results that are stored under the name `owner`. `values` are what the sections' templates show."""
    rewritten = ["report.html", f"tables/{owner}/", *(f"report/{section_file(owner, name)}" for name in sections)]
    with workspace.exclusive("writing the report", wait=True), inventory.changing(workspace, *rewritten):
        files.replace(workspace.part("metrics", owner), metrics)
        publish(workspace.root, owner, sections, values)
