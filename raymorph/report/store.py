"""Storing the results of `evaluate` or `detect`: its part of `metrics/`, and its sections of the report."""

from collections.abc import Mapping, Sequence
from typing import Any

from raymorph.report.page import publish, section_file
from raymorph.storage import files
from raymorph.workspace import inventory
from raymorph.workspace.workspace import Workspace


def store_results(
    workspace: Workspace, owner: str, metrics: bytes, sections: Sequence[str], values: Mapping[str, Any]
) -> None:
    """Replaces the results that are stored under the name `owner`.

    `metrics` is a Parquet file. `sections` names the report's templates, and `values` holds their variables.
    """
    section_files = [f"report/{section_file(owner, section)}" for section in sections]
    rewritten = ["report.html", f"tables/{owner}/", *section_files]
    with workspace.exclusive("writing the report", wait=True), inventory.changing(workspace, *rewritten):
        files.replace(workspace.part("metrics", owner), metrics)
        publish(workspace.root, owner, sections, values)
