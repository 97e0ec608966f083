"""A table of figures, and its Markdown, CSV and LaTeX forms."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass

from raymorph.metrics.intervals import Estimate

METRIC_TITLES = {
    "mmpmr": "MMPMR",
    "worst_case_mmpmr": "Bound",
    "mmpmr_minmax": "MinMax",
    "mmpmr_prodavg": "ProdAvg",
    "fmmpmr": "FMMPMR",
    "rmmr": "RMMR",
    "ftar": "FTAR",
}
"""The column heading of each vulnerability metric, in the order of the columns."""

_MARKDOWN_SPECIALS = re.compile(r"[\\`*_<>|&~$]|\](?=\()")  # Brackets are text unless they make a link.
_FORMULA_START = re.compile(r"\s*[=+@-]")
_LATEX_ESCAPES = {
    "&": r"\&",
    "%": r"\%",
    "$": r"\$",
    "#": r"\#",
    "_": r"\_",
    "{": r"\{",
    "}": r"\}",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "×": r"$\times$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "“": "``",
    "”": "''",
    "–": "--",
    "\n": " ",
}


@dataclass(frozen=True)
class Cell:
    """A table cell that holds a figure with its interval."""

    estimate: Estimate
    is_white_box: bool = False
    bound: float | None = None
    """The figure's worst-case bound. If there is one, the page draws a bar with a tick at it."""
    digits: int | None = None
    """The decimal places of a number that is not a rate. Rates are shown in per cent."""

    def texts(self) -> list[str]:
        """The value, the interval's low end and its high end, as they are shown."""
        numbers = (self.estimate.value, self.estimate.low, self.estimate.high)
        if self.digits is None:
            return [f"{100 * number:.1f}" for number in numbers]
        return [f"{number:.{self.digits}f}" for number in numbers]


TableRow = list[Cell | str | None]
"""Figures and text. None stands for a figure that is not given, and is shown as a dash."""


@dataclass(frozen=True)
class Table:
    """A table of the report."""

    name: str
    """The name of its CSV and LaTeX files, without the extension."""
    title: str
    head: list[str]
    rows: list[TableRow]
    heat: bool = False
    """Whether the page shades each cell by its value."""

    def markdown(self) -> str:
        """The table as Markdown, without intervals. White-box figures are in italics."""
        rule = ["---"] * len(self.head)
        return "\n".join([_markdown_row(self.head), _markdown_row(rule), *map(_markdown_row, self.rows)])

    def csv(self) -> bytes:
        """The table as a CSV file for a spreadsheet."""
        columns = []
        for heading, *cells in zip(self.head, *self.rows, strict=True):
            columns += _csv_columns(heading, cells)
        text = io.StringIO()
        csv.writer(text).writerows(zip(*columns, strict=True))
        return text.getvalue().encode("utf-8-sig")

    def latex(self) -> bytes:
        """The table as LaTeX, which needs the booktabs package. White-box figures are in italics."""
        alignments = "l" * len(self.head)
        lines = [
            r"\begin{table}",
            r"\caption{" + _escape_latex(self.title) + "}",
            r"\begin{tabular}{" + alignments + "}",
            r"\toprule",
            _latex_row(self.head),
            r"\midrule",
            *map(_latex_row, self.rows),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
        return "".join(f"{line}\n" for line in lines).encode()


def escape_formula(cell: str) -> str:
    """A CSV cell, with an apostrophe in front if a spreadsheet would otherwise run it as a formula."""
    return f"'{cell}" if _FORMULA_START.match(cell) else cell


def _markdown_row(cells: Sequence[Cell | str | None]) -> str:
    return "| " + " | ".join(map(_markdown_cell, cells)) + " |"


def _markdown_cell(cell: Cell | str | None) -> str:
    if cell is None:
        return "–"
    if isinstance(cell, Cell):
        value, _, _ = cell.texts()
        return f"*{value}*" if cell.is_white_box else value
    single_line = " ".join(cell.split())
    return _MARKDOWN_SPECIALS.sub(r"\\\g<0>", single_line)


def _csv_columns(heading: str, cells: Sequence[Cell | str | None]) -> list[list[str]]:
    """The CSV columns of one table column, each with its heading first.

    Text takes one column. Figures take three, for the value and the interval's ends, and a fourth if any is white box.
    """
    figures = [cell if isinstance(cell, Cell) else None for cell in cells]
    if not any(figures):
        return [[escape_formula(str(cell or "")) for cell in (heading, *cells)]]

    columns = []
    for text_index, suffix in enumerate(("", " low", " high")):
        numbers = [figure.texts()[text_index] if figure else "" for figure in figures]
        columns.append([escape_formula(f"{heading}{suffix}"), *numbers])
    if any(figure and figure.is_white_box for figure in figures):
        flags = [str(figure.is_white_box) if figure else "" for figure in figures]
        columns.append([escape_formula(f"{heading} white box"), *flags])
    return columns


def _latex_row(cells: Sequence[Cell | str | None]) -> str:
    return " & ".join(map(_latex_cell, cells)) + r" \\"


def _latex_cell(cell: Cell | str | None) -> str:
    if cell is None:
        return "--"
    if not isinstance(cell, Cell):
        return _escape_latex(cell)
    value, low, high = cell.texts()
    if cell.is_white_box:
        value = rf"\textit{{{value}}}"
    return rf"{value} {{\scriptsize [{low}, {high}]}}"


def _escape_latex(text: str) -> str:
    return "".join(_LATEX_ESCAPES.get(character, character) for character in text)
