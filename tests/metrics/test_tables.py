import csv
import io

from raymorph.metrics.intervals import Estimate
from raymorph.metrics.tables import Cell, Table

RATE = Estimate(0.25, 0.125, 0.5, 8)
TABLE = Table("t", "50% of a_b", ["Name", "=X"], [["=1+1", Cell(RATE, is_white_box=True)], [r"\input{a}&|", None]])


def test_csv_has_a_figures_ends_in_columns_and_no_formula():
    assert list(csv.reader(io.StringIO(TABLE.csv().decode("utf-8-sig")))) == [
        ["Name", "'=X", "'=X low", "'=X high", "'=X white box"],
        ["'=1+1", "25.0", "12.5", "50.0", "True"],
        [r"\input{a}&|", "", "", "", ""],
    ]


def test_latex_keeps_text_as_text():
    lines = TABLE.latex().decode().splitlines()
    assert r"\caption{50\% of a\_b}" in lines
    assert r"=1+1 & \textit{25.0} {\scriptsize [12.5, 50.0]} \\" in lines
    assert r"\textbackslash{}input\{a\}\&\textbar{} & -- \\" in lines


def test_markdown_keeps_text_as_text():
    table = Table("t", "", ["Name"], [["[a](b) <i>|\n*"]])
    assert table.markdown().splitlines()[2] == r"| [a\](b) \<i\>\| \* |"
