"""The errors that users are meant to see, and the parts that their messages are made of."""

import difflib
import errno
from collections.abc import Iterable

_MAX_QUOTE_LENGTH = 200
_FREE_SPACE = "free some space, then run the same command again"
_NO_PERMISSION = "permission is denied; change its permissions or its folder's, or use another folder"
_FILE_IN_THE_WAY = "a file stands where a folder is needed; move that file away, or use another folder"
_CAUSE_AND_REMEDY = {
    errno.ENOSPC: f"the disk is full; {_FREE_SPACE}",
    errno.EDQUOT: f"your disk quota is used up; {_FREE_SPACE}",
    errno.EROFS: "the disk is read-only; mount it for writing, or use a folder on another disk",
    errno.EACCES: _NO_PERMISSION,
    errno.EPERM: _NO_PERMISSION,
    errno.EFBIG: "the file is larger than the disk allows; use a folder on another disk",
    errno.EEXIST: _FILE_IN_THE_WAY,
    errno.ENOTDIR: _FILE_IN_THE_WAY,
    errno.EISDIR: "a folder stands where a file is needed; move that folder away, or name a file",
}


class UserError(Exception):
    """A fault that the user can put right. Its one-line message names the thing, the cause and the next step."""


class Damaged(UserError):
    """A stored file is not as it was written."""


class DiskError(UserError):
    """A disk refused a write. It says nothing about the data, so it is never recorded against a photo or a pair."""


def cause_and_remedy(error: OSError) -> str:
    """What an error of the operating system means, and what to do about it."""
    if error.errno in _CAUSE_AND_REMEDY:
        return _CAUSE_AND_REMEDY[error.errno]
    cause = error.strerror or first_line(error)
    return f"{cause[0].lower()}{cause[1:]}; check the path and its disk, then run the same command again"


def explain(error: UserError | OSError, folder: object = None) -> str:
    """The error as one line for the user, with no errno.

    A write to a full disk fails without naming its file. The message then names `folder`, where the work is stored.
    """
    message = str(error)
    if isinstance(error, OSError):
        if error.filename:
            message = f"{error.filename}: {cause_and_remedy(error)}"
        elif error.errno in _CAUSE_AND_REMEDY:
            message = f"{folder}: {cause_and_remedy(error)}" if folder else cause_and_remedy(error)
    return " ".join(message.splitlines())


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name, which offers the closest known name. It is empty if none is close."""
    close_names = difflib.get_close_matches(name, list(known), n=1)
    return f'; did you mean "{close_names[0]}"?' if close_names else ""


def first_line(error: BaseException) -> str:
    """The start of a library's error, short enough to quote inside one of ours."""
    message = str(error).strip() or type(error).__name__
    return message.splitlines()[0][:_MAX_QUOTE_LENGTH]
