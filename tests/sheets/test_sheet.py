import tracemalloc

import pytest

from raymorph.errors import UserError
from raymorph.sheets.header import Headings
from raymorph.sheets.rows import MAX_CELLS, SAMPLED_ROWS
from raymorph.sheets.sheet import Sheet
from raymorph.sheets.text import MAX_CHARACTERS

HEADINGS = Headings({"name": "name", "age": "age"}, required=("name", "age"))


def open_sheet(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    return Sheet(tmp_path / "t.csv", HEADINGS, lambda row: any(cell.isdigit() for cell in row.cells))


@pytest.mark.parametrize(
    "text",
    [
        "name,age\nAnn,24\nBob,31",
        "\ufeffsep=;\r\nOur people;\r\n;\r\nAges;NAMES\r\n24;Ann\r\n31;Bob\r\n",
        "# name age\nAnn 24\nBob 31\n",
        '# made by "hand\nname,age\nAnn,24\n# later\nname,age\nBob,31\n',
        "Version,2\nname,age,note\nAnn,24\nBob,31\n",
        "#,name,age\n1,Ann,24\n2,Bob,31\n",
        ",Unnamed: 0,name,age\n0,0,Ann,24\n0,1,Bob,31\n",
        "| name | age |\n|---|--:|\n| Ann | 24 |\n| Bob | 31 |\n",
        "name,,age" + "," * 16_000 + "\nAnn,,24\nBob,,31\n",
    ],
    ids=range(9),
)
def test_the_header_and_the_columns_are_found(tmp_path, text):
    sheet = open_sheet(tmp_path, text)
    name = sheet.column("name")
    age = sheet.column("age")
    assert sheet.columns[:2] == sorted([name, age])
    assert [(row.cell(name), row.cell(age)) for row in sheet] == [("Ann", "24"), ("Bob", "31")]


def test_a_mistyped_row_under_the_header_is_data_and_no_title(tmp_path):
    assert [row.line for row in open_sheet(tmp_path, "Title\nname,age\nAnn,x\nBob,31\n")] == [3, 4]


def test_rows_beyond_the_sample_are_read(tmp_path):
    sheet = open_sheet(tmp_path, "name,age\n" + "Ann,24\n" * SAMPLED_ROWS + "name,age\nBob,31\n")
    assert [row.cell(0) for row in sheet] == ["Ann"] * SAMPLED_ROWS + ["Bob"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('name,age\nAnn,"24\nBob,31\n', "line 2: the quote in column 2 is not closed"),
        ("name,age\nAnn,24\nage,name\n31,Bob\n", "line 3: the header is repeated in another order"),
        ("name,age\n" + "1," * (MAX_CELLS + 1), "line 2 has over 2,000 cells"),
        ("name,age\n" + "1" * (MAX_CHARACTERS + 1), "line 2 has over 100,000 characters"),
        ("# only a comment\n", "is empty"),
    ],
    ids=range(5),
)
def test_a_fault_is_named_with_its_line(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        list(open_sheet(tmp_path, text))


def test_a_table_on_one_line_is_refused_without_being_read(tmp_path):
    (tmp_path / "t.csv").write_text("1.jpg,2.jpg," * 1_000_000)
    tracemalloc.start()
    with pytest.raises(UserError, match="line 1 has over 100,000 characters"):
        Sheet(tmp_path / "t.csv", HEADINGS, bool)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2_000_000
