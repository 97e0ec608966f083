"""What the text in a cell stands for: a number, or the lack of a value."""

import re
from collections.abc import Iterable

_NUMBER = re.compile(r"[-+−]?(\d+([.,]\d*)?|[.,]\d+)(e[-+−]?\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")
# Spreadsheets' errors in any language (#N/A, #REF!, #NV), and the marks of databases and pandas.
_NO_VALUE = re.compile(r"|#n/[ad]|#nv|#[^\W\d][\w/ ]*[!?]|#+|n/a|n\.a\.|<na>|\\n|[-–—?.]+", re.IGNORECASE)
_NO_VALUE_WORDS = frozenset({"NA", "NaN", "nan", "NULL", "null", "None"})


def is_number(cell: str) -> bool:
    """Whether the cell is a number in digits, with a decimal point, a decimal comma or neither."""
    return bool(_NUMBER.fullmatch(cell))


def as_number(cell: str) -> float:
    """The value of a cell that `is_number`. A comma in it is taken as a decimal comma."""
    return float(cell.replace(",", ".").replace("−", "-"))


def may_be_thousands(cell: str) -> bool:
    """Whether the cell is a number such as 1,200, whose comma can be read in two ways."""
    return bool(_THOUSANDS.fullmatch(cell))


def has_decimal_commas(cells: Iterable[str]) -> bool:
    """Whether any of the cells is a number whose comma can only be a decimal one."""
    return any("," in cell and is_number(cell) and not may_be_thousands(cell) for cell in cells)


def is_no_value(cell: str) -> bool:
    """Whether the cell is empty, or holds a mark such as #N/A that cannot be anybody's name."""
    return bool(_NO_VALUE.fullmatch(cell))


def is_no_value_word(cell: str) -> bool:
    """Whether the cell is a program's word for a missing value, in its very spelling: NaN is one, and Nan is not."""
    return cell in _NO_VALUE_WORDS
