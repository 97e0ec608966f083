"""Choosing a photo's main face, and finding which way up it stands, with any detector.

The main face is the most prominent: large and central. A detector also fires on some faces that are upside down, and
on some things that are no faces. So each face that it finds gets a second look in a close-up, which gives its score.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from raymorph.faces.geometry import box_around, box_centre, box_size, box_width, is_same_face
from raymorph.faces.photos import UnusablePhoto
from raymorph.faces.windows import close_up, whole_photo

NO_MAIN_FACE = "no main face: two are about equally large and central; crop the photo to one"

# The sizes at which a photo is searched. Large faces are found quickly; small ones are sought only if they may matter.
SEARCH_SIDES = (192, 384, 768, 1536)
SMALL_FACE_SIDE = 3072  # This is the last resort, for a detector that misses small faces.
QUICK_SIDE = 768  # Searches on a mere suspicion go no further.
SMALLEST_SHARE = 1 / 40  # A face that spans this much of the photo is always within reach.

# The scale of scores. An ordinary upright face gets about 2, and the same face upside down seldom more than 0.5.
FALSE_ALARM = -0.75  # Even a blurred or masked face gets more.
PLAUSIBLE = 0.25
CONVINCING = 1.0
CLEAR_LEAD = 0.5  # One score is clearly better than another if it leads by this much.

QUARTER_TURNS = (1, 2, 3)  # All turns are anticlockwise.
CLOSE_UP_WIDTH = 1.6  # in widths of the face
CENTRE_SPREAD = 0.25  # the standard deviation of a face's weight about the photo's centre, as a share of the photo
RIVAL_SHARE = 0.8  # A face with this much of the main one's prominence is a rival: neither can be chosen.
CONTENDER_SHARE = 0.5  # A face with this much, going by its box, is a contender: it is measured more exactly.
MAX_CONTENDERS = 3


@dataclass(frozen=True)
class Sighting:
    """A face that a detector found, in the pixels of the photo that it searched."""

    points: np.ndarray
    """The two corners of its box, then any landmarks that came with it (K, 2)."""
    score: float
    has_rival: bool = False

    @property
    def box(self) -> np.ndarray:
        return self.points[:2]

    @property
    def landmarks(self) -> np.ndarray:
        return self.points[2:]

    @property
    def is_plausible(self) -> bool:
        return self.score >= PLAUSIBLE


class Detector(ABC):
    """A finder of the landmarks of a photo's main face. A subclass supplies the three steps that need a model."""

    smallest_face: int
    """The width in pixels from which `find_faces` sees a face."""
    close_up_side: int
    """The size of the pictures that `score` takes."""

    @abstractmethod
    def find_faces(self, pixels: np.ndarray) -> np.ndarray:
        """The points (N, K, 2) of all faces in a picture, as `Sighting` has them."""

    @abstractmethod
    def score(self, pixels: np.ndarray) -> float:
        """How much a close-up looks like an upright face, on the scale of `PLAUSIBLE` and `CONVINCING`."""

    @abstractmethod
    def landmarks(self, photo: Image.Image, face: Sighting) -> np.ndarray:
        """The five landmarks (5, 2) of an upright face."""

    def __call__(self, photo: Image.Image) -> np.ndarray | None:
        """The main face's landmarks (5, 2), or None. In a photo that lies on its side, they lie on their side too."""
        upright = _find_upright_face(self, photo)
        if upright is None:
            return None
        if upright.face.has_rival:
            raise UnusablePhoto(NO_MAIN_FACE)
        turned_photo = _turned(photo, upright.turns)
        landmarks = self.landmarks(turned_photo, upright.face)
        return _turned_back(landmarks, turned_photo.size, upright.turns)


def search_sides(photo: Image.Image) -> list[int]:
    """The sizes at which a photo is searched: up to the first that enlarges it twofold."""
    smallest, *larger = SEARCH_SIDES
    return [smallest, *(side for side in larger if side < 4 * max(photo.size))]


class _UprightFace(NamedTuple):
    turns: int
    """The number of quarter turns that put the face upright."""
    face: Sighting
    """The face in the photo after those turns."""


def _find_upright_face(detector: Detector, photo: Image.Image) -> _UprightFace | None:
    """The main face of a photo that may lie any way up. The surer the first look is, the less else is tried."""
    face = _find_main_face(detector, photo)
    if face is None:
        return _search_turned_photo(detector, photo)
    if face.score >= CONVINCING + CLEAR_LEAD:
        return _UprightFace(0, face)

    turned_scores = _turned_scores(detector, photo, face.box)
    best_turns = max(turned_scores, key=turned_scores.__getitem__)
    best_turned_score = turned_scores[best_turns]
    if best_turned_score > max(face.score + CLEAR_LEAD, PLAUSIBLE):
        turned_face = _find_main_face(detector, _turned(photo, best_turns))
        if turned_face and turned_face.score >= CONVINCING:
            return _UprightFace(best_turns, turned_face)
        # The face is not upright as it lies, whichever way is right.
        return _search_turned_photo(detector, photo)

    is_clearly_upright = face.score > max(best_turned_score, 0) + CLEAR_LEAD
    if face.score >= CONVINCING or (is_clearly_upright and _fills_photo(face, photo)):
        return _UprightFace(0, face)
    if face.score < FALSE_ALARM:
        return _search_turned_photo(detector, photo)
    return _search_turned_photo(detector, photo, doubtful_face=face) or _UprightFace(0, face)


def _search_turned_photo(
    detector: Detector, photo: Image.Image, doubtful_face: Sighting | None = None
) -> _UprightFace | None:
    """The best convincing face in the photo after each quarter turn.

    It must clearly beat the `doubtful_face` that the photo shows as it lies, and its own score any other way up.
    """
    largest_side = QUICK_SIDE
    score_to_beat = CONVINCING
    if doubtful_face:
        score_to_beat = max(CONVINCING, doubtful_face.score + CLEAR_LEAD)
        if doubtful_face.is_plausible:
            largest_side = SEARCH_SIDES[1]

    best = None
    for turns in QUARTER_TURNS:
        turned_photo = _turned(photo, turns)
        face = _find_main_face(detector, turned_photo, largest_side)
        if face and face.score >= score_to_beat:
            best_other_way_up = max(_turned_scores(detector, turned_photo, face.box).values())
            if face.score > best_other_way_up + CLEAR_LEAD:
                best = _UprightFace(turns, face)
                score_to_beat = face.score
    return best


def _fills_photo(face: Sighting, photo: Image.Image) -> bool:
    """Whether a face leaves too little of the photo for another to be the main one."""
    return bool(box_width(face.box) > max(photo.size) / 2)


def _find_main_face(detector: Detector, photo: Image.Image, largest_side: int = SMALL_FACE_SIDE) -> Sighting | None:
    """The most prominent face of a photo as it lies. A plausible face goes before any that is not."""
    sightings = _search(detector, photo, largest_side)
    if not sightings:
        return None
    main_face, *other_faces = _ranked(sightings, photo)
    least_prominence = CONTENDER_SHARE * _prominence(main_face.box, photo)
    contenders = [
        face
        for face in other_faces[:MAX_CONTENDERS]
        if face.is_plausible and _prominence(face.box, photo) > least_prominence
    ]
    if contenders:
        main_face = _choose_by_landmarks(detector, photo, [*contenders, main_face])
    # The first sighting frames the face, so that its crop does not depend on how far the search went on.
    first_sighting = next((face for face in sightings if is_same_face(face.box, main_face.box)), main_face)
    return replace(main_face, points=first_sighting.points)


def _choose_by_landmarks(detector: Detector, photo: Image.Image, faces: list[Sighting]) -> Sighting:
    """The most prominent of several faces. Boxes come in coarse steps of size, so landmarks decide a close contest."""
    boxes = [box_around(detector.landmarks(photo, face)) for face in faces]
    prominences = [_prominence(box, photo) for box in boxes]
    winner = faces[np.argmax(prominences)]
    second_best = sorted(prominences)[-2]
    return replace(winner, has_rival=second_best >= RIVAL_SHARE * max(prominences))


def _search(detector: Detector, photo: Image.Image, largest_side: int) -> list[Sighting]:
    """Every sighting of a face, at ever larger sizes, until no face that is still too small could be the main one."""
    sightings: list[Sighting] = []
    region = None
    for side in _sides_to_search(detector, photo, largest_side):
        sightings += _sightings_at(detector, photo, side, region)
        if not sightings:
            continue
        main_face = _ranked(sightings, photo)[0]
        if main_face.is_plausible:
            unseen_width = detector.smallest_face * max(photo.size) / side
            region = _region_of_rivals(main_face, photo, unseen_width)
            if region is None:
                break
        elif side >= QUICK_SIDE:
            break
    return sightings


def _sides_to_search(detector: Detector, photo: Image.Image, largest_side: int) -> list[int]:
    """The usual sizes, and one more if the detector would miss a face of `SMALLEST_SHARE` at those."""
    sides = search_sides(photo)
    has_more_detail = max(photo.size) > sides[-1]
    misses_small_faces = detector.smallest_face / sides[-1] > SMALLEST_SHARE
    if has_more_detail and misses_small_faces:
        sides.append(SMALL_FACE_SIDE)
    return [side for side in sides if side <= largest_side]


def _sightings_at(detector: Detector, photo: Image.Image, side: int, region: np.ndarray | None) -> list[Sighting]:
    """The faces that the detector sees in the photo at one size, within the box `region` if there is one."""
    window = whole_photo(photo, side)
    if region is not None:
        window = window.cropped(region)
    sightings = []
    for points_in_window in detector.find_faces(window.pixels):
        points = window.to_photo(points_in_window)
        sightings.append(Sighting(points, _close_up_score(detector, photo, box=points[:2])))
    if side == SMALL_FACE_SIDE:  # So fine a search has many false alarms.
        return [sighting for sighting in sightings if sighting.is_plausible]
    return sightings


def _ranked(sightings: list[Sighting], photo: Image.Image) -> list[Sighting]:
    """Each face once, the main one first. It has its best score, and its latest box, which is the most exact."""
    faces: list[Sighting] = []
    for sighting in reversed(sightings):
        if any(is_same_face(sighting.box, face.box) for face in faces):
            continue
        scores = [other.score for other in sightings if is_same_face(sighting.box, other.box)]
        faces.append(replace(sighting, score=max(scores, default=sighting.score)))
    return sorted(faces, key=lambda face: (face.is_plausible, _prominence(face.box, photo)), reverse=True)


def _prominence(box: np.ndarray, photo: Image.Image) -> float:
    """A face's width, weighted by how central it is."""
    width = max(float(box_width(box)), 1)
    off_centre = np.linalg.norm(box_centre(box) / photo.size - 0.5)
    weight = math.exp(-((off_centre / CENTRE_SPREAD) ** 2) / 2)
    return width * weight


def _region_of_rivals(main_face: Sighting, photo: Image.Image, unseen_width: float) -> np.ndarray | None:
    """The box outside which no face of up to `unseen_width` can rival the main one, or None if none can anywhere."""
    centre = np.array(photo.size) / 2
    is_central = (abs(box_centre(main_face.box) - centre) < box_size(main_face.box) / 4).all()
    least_weight = RIVAL_SHARE * _prominence(main_face.box, photo) / unseen_width
    if is_central or least_weight >= 1:
        return None
    off_centre = CENTRE_SPREAD * math.sqrt(-2 * math.log(least_weight))  # This inverts the weight in `_prominence`.
    half_size = off_centre * np.array(photo.size) + CLOSE_UP_WIDTH * unseen_width / 2
    return np.array([centre - half_size, centre + half_size])


def _close_up_score(detector: Detector, photo: Image.Image, box: np.ndarray, turns: int = 0) -> float:
    """The score of the face in a box, after some quarter turns."""
    side = detector.close_up_side
    window = close_up(photo, box, face_side=round(side / CLOSE_UP_WIDTH), side=side)
    return detector.score(np.ascontiguousarray(np.rot90(window.pixels, turns)))


def _turned_scores(detector: Detector, photo: Image.Image, box: np.ndarray) -> dict[int, float]:
    """The scores of the face in a box the three other ways up, by the number of quarter turns."""
    return {turns: _close_up_score(detector, photo, box, turns) for turns in QUARTER_TURNS}


def _turned(photo: Image.Image, turns: int) -> Image.Image:
    return photo.rotate(90 * turns, expand=True) if turns else photo


def _turned_back(points: np.ndarray, turned_size: tuple[int, int], turns: int) -> np.ndarray:
    """Where the points of a turned photo were before it was turned."""
    width, height = turned_size
    for _ in range(turns):
        xs, ys = points.T
        points = np.stack([height - ys, xs], axis=1)
        width, height = height, width
    return points
