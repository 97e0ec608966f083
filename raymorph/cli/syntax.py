"""How a value is written on the command line, worked out from its type annotation."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from raymorph.settings import Metavar

NONE = "None"
"""The word that unsets a value, as in `--grid None`."""
METAVARS = {int: "N", float: "X"}
DEFAULT_METAVAR = "NAME"


@dataclass(frozen=True)
class Syntax:
    """The words that follow a flag. They make one item or a list of items; an item is a word or a tuple of words."""

    word_types: tuple[Any, ...]
    """The type of each word of an item: int, float, str, bool or a Literal."""
    is_list: bool
    allows_none: bool
    metavar: str
    """What stands for the words in help, such as N, FILE, NAME... or fast|paper."""

    @classmethod
    def of(cls, annotation: Any) -> Syntax:
        """The syntax of a type. Of a union's alternatives, the command line gives the first."""
        alternatives = _alternatives(annotation)
        item_type = alternatives[0]
        is_list = get_origin(item_type) is tuple and get_args(item_type)[-1] is Ellipsis
        if is_list:
            item_type = _bare(get_args(item_type)[0])
        word_types = tuple(map(_bare, get_args(item_type))) if get_origin(item_type) is tuple else (item_type,)
        metavar = _stated_metavar(annotation) or " ".join(map(_default_metavar, word_types))
        return cls(word_types, is_list, NoneType in alternatives, f"{metavar}..." if is_list else metavar)

    @property
    def is_switch(self) -> bool:
        """Whether the flag stands alone, with no word after it."""
        return self.word_types == (bool,)

    @property
    def takes_several_words(self) -> bool:
        return self.is_list or len(self.word_types) > 1

    def convert(self, words: Sequence[str]) -> Any:
        """The value that the words spell. Raises ValueError if they are malformed; limits are not checked here."""
        if self.allows_none and list(words) == [NONE]:
            return None
        if not self.is_list:
            return self._convert_item(words)
        length = len(self.word_types)
        return tuple(self._convert_item(words[start : start + length]) for start in range(0, len(words), length))

    def _convert_item(self, words: Sequence[str]) -> Any:
        if len(words) != len(self.word_types):
            each_time = " at a time" if self.is_list else ""
            raise ValueError(f"give {len(self.word_types)} values{each_time}, as {self.metavar}")
        values = tuple(map(_convert_word, words, self.word_types, strict=True))
        return values if len(values) > 1 else values[0]


def _convert_word(word: str, word_type: Any) -> Any:
    if get_origin(word_type) is Literal:
        choices = {str(choice): choice for choice in get_args(word_type)}
        if word not in choices:
            raise ValueError(f'"{word}" is not one of {", ".join(choices)}')
        return choices[word]
    try:
        return word_type(word)
    except ValueError:
        raise ValueError(f'"{word}" is not a {"whole number" if word_type is int else "number"}') from None


def _bare(annotation: Any) -> Any:
    """The type without what `Annotated` adds to it."""
    return get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation


def _alternatives(annotation: Any) -> list[Any]:
    """The bare types in a union, or else the one bare type."""
    annotation = _bare(annotation)
    if get_origin(annotation) in (Union, UnionType):
        return [_bare(alternative) for alternative in get_args(annotation)]
    return [annotation]


def _stated_metavar(annotation: Any) -> str | None:
    """The text of the first `Metavar` anywhere within the annotation."""
    for part in get_args(annotation):
        text = part.text if isinstance(part, Metavar) else _stated_metavar(part)
        if text:
            return text
    return None


def _default_metavar(word_type: Any) -> str:
    if get_origin(word_type) is Literal:
        return "|".join(map(str, get_args(word_type)))
    return METAVARS.get(word_type, DEFAULT_METAVAR)
