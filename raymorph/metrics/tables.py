"""A table of figures, and its forms for other programs."""

import csv
import io
import re
from dataclasses import dataclass
from typing import Any

from raymorph.metrics.intervals import Estimate

TITLES = {
    "mmpmr": "MMPMR",
    "worst_case_mmpmr": "Bound",
    "mmpmr_minmax": "MinMax",
    "mmpmr_prodavg": "ProdAvg",
    "fmmpmr": "FMMPMR",
    "rmmr": "RMMR",
    "ftar": "FTAR",
}
_MARKDOWN = re.compile(r"[\\`*_<>|&~$]|\](?=\()")  # Brackets are text unless they make a link.
_LATEX = {"\\": r"\textbackslash{}", "×": r"$\times$", "≤": r"$\le$", "≥": r"$\ge$", "“": "``", "”": "''", "–": "--"}
_LATEX |= {"~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}", ">": r"\textgreater{}"}
_LATEX |= {"|": r"\textbar{}", "[": "{[}", "*": "{*}", "\n": " "} | {sign: f"\\{sign}" for sign in "&%$#_{}"}


@dataclass(frozen=True)
class Cell:
    estimate: Estimate
    white_box: bool = False
    bound: float | None = None
    """With one, the page draws a bar."""
    digits: int | None = None
    """For a number that is no rate. Rates are shown in per cent."""

    def texts(self) -> list[str]:
        """The value and the interval's ends."""
        return [f"{100 * x:.1f}" if self.digits is None else f"{x:.{self.digits}f}" for x in self.estimate[:3]]


@dataclass(frozen=True)
class Table:
    name: str
    """Of its files."""
    title: str
    head: list[str]
    rows: list[list[Cell | str | None]]
    """None is a figure that is not given."""
    heat: bool = False

    def markdown(self) -> str:
        """White-box figures are in italics."""

        def text(cell: Cell | str | None) -> str:
            if isinstance(cell, Cell):
                return "{0}{1}{0}".format("*" * cell.white_box, cell.texts()[0])
            return "–" if cell is None else _MARKDOWN.sub(r"\\\g<0>", " ".join(cell.split()))

        rows: list[Any] = [self.head, ["---"] * len(self.head), *self.rows]
        return "\n".join(f"| {' | '.join(map(text, row))} |" for row in rows)

    def csv(self) -> bytes:
        """A figure takes three columns, and one more where some are white box."""
        columns = []
        for name, *cells in zip(self.head, *self.rows, strict=True):
            figures = [cell if isinstance(cell, Cell) else None for cell in cells]
            if not any(figures):
                columns.append([as_text(str(cell or "")) for cell in (name, *cells)])
                continue
            for place, suffix in enumerate(("", " low", " high")):
                columns.append([as_text(f"{name}{suffix}"), *(one.texts()[place] if one else "" for one in figures)])
            if any(one and one.white_box for one in figures):
                columns.append([as_text(f"{name} white box"), *(str(one.white_box) if one else "" for one in figures)])
        csv.writer(text := io.StringIO()).writerows(zip(*columns, strict=True))
        return text.getvalue().encode("utf-8-sig")

    def latex(self) -> bytes:
        """It needs the booktabs package. White-box figures are in italics."""

        def text(cell: Cell | str | None) -> str:
            if not isinstance(cell, Cell):
                return "--" if cell is None else _escaped(cell)
            value, low, high = cell.texts()
            return (rf"\textit{{{value}}}" if cell.white_box else value) + rf" {{\scriptsize [{low}, {high}]}}"

        rows: list[Any] = [self.head, *self.rows]
        head, *body = (" & ".join(map(text, row)) + r" \\" for row in rows)
        lines = [
            r"\begin{table}",
            rf"\caption{{{_escaped(self.title)}}}",
            rf"\begin{{tabular}}{{{'l' * len(self.head)}}}",
        ]
        lines += [r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""]
        return "\n".join(lines).encode()


def as_text(cell: str) -> str:
    """So that a spreadsheet does not run it as a formula."""
    return f"'{cell}" if re.match(r"\s*[=+@-]", cell) else cell


def _escaped(text: str) -> str:
    return "".join(_LATEX.get(sign, sign) for sign in text)
