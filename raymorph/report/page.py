"""The report: one HTML file that loads nothing and runs nothing. Each stage keeps its own sections of it."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from raymorph.faces.media import medium_title
from raymorph.metrics.tables import Table
from raymorph.report.plots import det_curves, distributions
from raymorph.storage import files
from raymorph.storage.paths import StoragePath, list_files

ORDER = ("summary", "detector", "runs")


def _environment() -> Environment:
    environment = Environment(loader=PackageLoader("raymorph", "report"), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"base64": lambda data: b64encode(data).decode(), "titled": medium_title}
    environment.filters |= {"distributions": distributions, "det_curves": det_curves}
    return environment


def section_file(owner: str, section: str) -> str:
    """A section's name in `report/`. The page shows the sections in the order of these names."""
    return f"{ORDER.index(section)}-{owner}-{section}.html"


def publish(root: StoragePath, owner: str, sections: Sequence[str], values: Mapping[str, Any]) -> None:
    """Replaces the owner's sections, which are among ORDER, and its tables in `tables/`."""
    environment, tables = _environment(), list[Table]()
    environment.globals["keep"] = tables.append
    rendered = {section_file(owner, name): environment.get_template(f"{name}.html").render(values) for name in sections}
    forms = {f"{one.name}.csv": one.csv() for one in tables} | {f"{one.name}.tex": one.latex() for one in tables}
    for name, data in forms.items():
        files.replace(root / "tables" / owner / name, data)
    for name in set(list_files(root / "tables" / owner)) - forms.keys():
        if name.endswith((".csv", ".tex")):
            (root / "tables" / owner / name).unlink()
    for name, text in rendered.items():
        files.replace(root / "report" / name, text.encode())
    stored = [
        (root / "report" / name).read_bytes().decode() for name in list_files(root / "report") if name.endswith(".html")
    ]
    files.replace(root / "report.html", environment.get_template("page.html").render(sections=stored).encode())
