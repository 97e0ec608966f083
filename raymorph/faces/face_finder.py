"""Finding the stored face that a name in the user's list of pairs stands for."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import PurePosixPath

from raymorph.errors import UserError, suggest
from raymorph.faces.labels import Face
from raymorph.faces.photo_index import PhotoIndex
from raymorph.faces.photos import is_photo_name
from raymorph.sheets.rows import Row


class FaceFinder:
    """The stored faces, to be looked up by id, or by their photo's name with or without its collection."""

    def __init__(self, faces: Sequence[Face], rejects: Mapping[str, str]) -> None:
        """`rejects` has the reason for each photo that was rejected."""
        self._faces = faces
        self._by_id = {face.face_id: face for face in faces}
        self._by_source = PhotoIndex([face.source for face in faces])
        self._by_full_path = PhotoIndex([_full_path(face) for face in faces])
        self._rejects = rejects
        self._rejected_photos = PhotoIndex(list(rejects))
        self.candidates = lru_cache(maxsize=len(faces))(self._look_up)
        """The faces that a name fits best. They are cached, as a long list repeats its names."""

    def is_photo(self, cell: str) -> bool:
        """Whether a cell names a stored photo, or at least looks like a photo's name."""
        return is_photo_name(cell) or bool(self.candidates(cell))

    def has_photo(self, row: Row) -> bool:
        """Whether any cell of a row `is_photo`."""
        return any(self.is_photo(cell) for cell in row.cells)

    def source_face(self, name: str, where: str) -> Face:
        """The one face of this name, which must be allowed into a morph. An error's message begins with `where`."""
        faces = self.candidates(name)
        if not faces:
            raise self._unknown_name_error(name, where)
        if len(faces) > 1:
            raise UserError(
                f'{where}: "{name}" fits {_full_path(faces[0])} and {_full_path(faces[1])}; give its folder too'
            )
        (face,) = faces
        if not face.is_source:
            role = "a probe" if face.role == "probe" else "for training only"
            raise UserError(f'{where}: "{name}" is {role} and cannot go into a morph; remove the line')
        return face

    def _look_up(self, name: str) -> list[Face]:
        if name in self._by_id:
            return [self._by_id[name]]
        indices = self._by_full_path.find(name) or self._by_source.find(name)
        return [self._faces[index] for index in indices]

    def _unknown_name_error(self, name: str, where: str) -> UserError:
        if rejected_photos := self._rejected_photos.find_paths(name):
            reason = self._rejects[rejected_photos[0]]
            return UserError(f'{where}: "{name}" was rejected ({reason}); remove the line')
        has_folder = "/" in name
        known_names = (face.source if has_folder else PurePosixPath(face.source).name for face in self._faces)
        hint = suggest(name, known_names) or "; prepare it or remove the line"
        return UserError(f'{where}: no face "{name}"{hint}')


def _full_path(face: Face) -> str:
    return f"{face.collection}/{face.source}"
