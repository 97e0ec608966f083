"""Writing `report.html`, one file that loads nothing and runs nothing.

The page is put together from sections that are stored in `report/`. Each section has an owner: the evaluation, or one
detector. So a stage can replace its own sections and leave the others as they are.
"""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from raymorph.faces.media import medium_title
from raymorph.metrics.tables import Table
from raymorph.storage import files
from raymorph.storage.paths import StoragePath, list_files

SECTION_ORDER = ("summary", "detector", "runs")
"""The kinds of section, from the top of the page down. Each has a template of its name."""


def section_file(owner: str, section: str) -> str:
    """A section's file name in `report/`. The page shows the sections in the order of these names."""
    return f"{SECTION_ORDER.index(section)}-{owner}-{section}.html"


def publish(root: StoragePath, owner: str, sections: Sequence[str], values: Mapping[str, Any]) -> None:
    """Replaces the owner's sections and its tables in `tables/`, and puts the page together again.

    `sections` are among SECTION_ORDER, and `values` are the variables of their templates.
    """
    tables: list[Table] = []
    environment = _template_environment()
    environment.globals["export_table"] = tables.append  # The templates name the tables that get files.
    html_by_section = {section: environment.get_template(f"{section}.html").render(values) for section in sections}

    _replace_tables(root / "tables" / owner, tables)
    for section, html in html_by_section.items():
        files.replace(root / "report" / section_file(owner, section), html.encode())
    page = environment.get_template("page.html").render(sections=_stored_sections(root / "report"))
    files.replace(root / "report.html", page.encode())


def _template_environment() -> Environment:
    # Imported here because a stage's workers import this module too, and should not have to load matplotlib.
    from raymorph.report.plots import det_curves, score_distributions

    environment = Environment(loader=PackageLoader("raymorph", "report"), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {
        "base64": lambda data: b64encode(data).decode(),
        "medium_title": medium_title,
        "score_distributions": score_distributions,
        "det_curves": det_curves,
    }
    return environment


def _replace_tables(folder: StoragePath, tables: Sequence[Table]) -> None:
    """Writes each table as CSV and as LaTeX, and deletes the files of tables that are no longer in the report."""
    contents = {}
    for table in tables:
        contents[f"{table.name}.csv"] = table.csv()
        contents[f"{table.name}.tex"] = table.latex()
    for name, data in contents.items():
        files.replace(folder / name, data)
    for name in list_files(folder):
        if name.endswith((".csv", ".tex")) and name not in contents:
            (folder / name).unlink()


def _stored_sections(folder: StoragePath) -> list[str]:
    """The HTML of every owner's sections, in the page's order."""
    return [(folder / name).read_bytes().decode() for name in list_files(folder) if name.endswith(".html")]
