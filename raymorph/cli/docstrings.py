"""The docstrings of settings, which are their help. Python drops those under fields, so they come from the source."""

import ast
import inspect
from functools import cache
from itertools import pairwise
from textwrap import dedent


def declaring_class(settings_class: type, field_name: str) -> type:
    """The class, or else the nearest of its bases, that declares the field."""
    return next(base for base in settings_class.__mro__ if field_name in inspect.get_annotations(base))


def field_docstring(settings_class: type, field_name: str) -> str:
    """The string under a field, on one line. A class that redeclares a field without one inherits it."""
    for base in settings_class.__mro__:
        if docstring := _field_docstrings(base).get(field_name):
            return docstring
    return ""


@cache
def _field_docstrings(settings_class: type) -> dict[str, str]:
    try:
        source = dedent(inspect.getsource(settings_class))
    except OSError, TypeError:  # It is built in, or `make_dataclass` made it.
        return {}
    class_definition = ast.parse(source).body[0]
    docstrings = {}
    for statement, next_statement in pairwise(ast.iter_child_nodes(class_definition)):
        match statement, next_statement:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                docstrings[name] = " ".join(text.split())
    return docstrings
