"""The one form that the names of subjects and collections take, wherever they come from."""

import re
import unicodedata

from raymorph.errors import UserError

# The byte-order mark, the zero-width space, the word joiner, the soft hyphen and the marks of writing direction.
_INVISIBLE = re.compile("[\ufeff\u200b\u2060\u00ad\u200e\u200f\u202a-\u202e]")


def normal_name(name: str) -> str:
    """The name as it is stored: composed Unicode, single spaces between its words, and nothing invisible."""
    visible = _INVISIBLE.sub("", name)
    words = unicodedata.normalize("NFC", visible).split()
    return " ".join(words)


def name_key(name: str) -> str:
    """What a name is looked up by. Two spellings have one key if they differ only in form or letter case."""
    return normal_name(normal_name(name).casefold())


def differ_only_in_case_error(subject: str, other_subject: str) -> UserError:
    """The error for two names with one key, which may be one person or two."""
    return UserError(f'the subjects "{subject}" and "{other_subject}" differ only in case; merge or rename them')
