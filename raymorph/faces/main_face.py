"""Choosing a photo's main face, and the way up that it stands, with any detector.

A detector also fires on some faces that are upside down, and on some things that are no faces. So each face that it
finds gets a second look in a close-up, which gives its score.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from raymorph.faces.photos import UnusablePhoto
from raymorph.faces.windows import close_up, whole_photo

TOSS_UP = "no main face: two are about equally large and central; crop the photo to one"
SEARCH_SIDES = (192, 384, 768, 1536)  # Large faces are found quickly; smaller ones are sought only if they may matter.
SMALL_FACE_SIDE = 3072  # the last resort, for a detector that misses small faces
QUICK_SIDE = 768  # Searches on a mere suspicion go no further.
SMALLEST_SHARE = 1 / 40  # A face that spans this much of the photo is always within reach.

# Scores. An ordinary upright face gets about 2, and the same face upside down seldom more than 0.5.
FALSE_ALARM = -0.75  # Even a blurred or masked face gets more.
PLAUSIBLE = 0.25
CONVINCING = 1.0
CLEAR_LEAD = 0.5

CLOSE_UP_WIDTH = 1.6  # in faces
CENTRE_SPREAD = 0.25  # the standard deviation of a face's weight about the photo's centre, as a share of the photo
RIVAL_SHARE = 0.8  # A face with this much of the main one's prominence makes the choice a toss-up.
CONTENDER_SHARE = 0.5  # With this much, going by its box, it is measured more exactly.
MAX_CONTENDERS = 3


@dataclass(frozen=True)
class Face:
    """A face that a detector found, in the pixels of the photo that it searched."""

    points: np.ndarray
    """The top left and bottom right corners of its box, then any landmarks that came with it (K, 2)."""
    score: float
    has_rival: bool = False

    @property
    def box(self) -> np.ndarray:
        return self.points[:2]


class Detector(ABC):
    """Finds the landmarks of a photo's main face. A subclass supplies the three steps that need a model."""

    smallest_face: int
    """The width in pixels from which `find_faces` sees a face."""
    close_up_side: int
    """The size of the pictures that `score` takes."""

    @abstractmethod
    def find_faces(self, pixels: np.ndarray) -> np.ndarray:
        """The points (N, K, 2) of all faces in a picture, as `Face` has them."""

    @abstractmethod
    def score(self, pixels: np.ndarray) -> float:
        """How much a close-up looks like an upright face, on the scale of `PLAUSIBLE` and `CONVINCING`."""

    @abstractmethod
    def landmarks(self, photo: Image.Image, face: Face) -> np.ndarray:
        """The five landmarks (5, 2) of an upright face."""

    def __call__(self, photo: Image.Image) -> np.ndarray | None:
        """The main face's landmarks (5, 2), or None. In a photo that lies on its side, they do too."""
        turns, face = _upright_face(self, photo)
        if face is None:
            return None
        if face.has_rival:
            raise UnusablePhoto(TOSS_UP)
        turned = _turned(photo, turns)
        return _turned_back(self.landmarks(turned, face), turned.size, turns)


def overlap(box: np.ndarray, other: np.ndarray) -> float:
    """The intersection over union of two boxes."""
    intersection = (np.minimum(box[1], other[1]) - np.maximum(box[0], other[0])).clip(0).prod()
    union = (box[1] - box[0]).prod() + (other[1] - other[0]).prod() - intersection
    return float(intersection / max(union, 1e-9))


def is_same_face(box: np.ndarray, other: np.ndarray) -> bool:
    return overlap(box, other) > 0.3


def search_sides(photo: Image.Image) -> list[int]:
    """The sizes at which a photo is searched: up to the first that enlarges it twofold."""
    return [side for side in SEARCH_SIDES if side == SEARCH_SIDES[0] or side < 4 * max(photo.size)]


def _upright_face(detector: Detector, photo: Image.Image) -> tuple[int, Face | None]:
    """How many quarter turns anticlockwise put the main face upright, and that face in the turned photo."""
    face = _main_face(detector, photo)
    if face and face.score >= CONVINCING + CLEAR_LEAD:
        return 0, face

    if face:
        scores = {turns: _score(detector, photo, face.box, turns) for turns in (1, 2, 3)}
        turns = max(scores, key=scores.__getitem__)
        if scores[turns] > max(face.score + CLEAR_LEAD, PLAUSIBLE):
            turned_face = _main_face(detector, _turned(photo, turns))
            if turned_face and turned_face.score >= CONVINCING:
                return turns, turned_face
            face = None  # It is not upright as it lies, whichever way is right.
        elif face.score >= CONVINCING or (_fills(face, photo) and face.score > max(scores[turns], 0) + CLEAR_LEAD):
            return 0, face
        elif face.score < FALSE_ALARM:
            face = None

    # There is no face, or a doubtful one, so the real one may be elsewhere and turned.
    largest_side = SEARCH_SIDES[1] if face and face.score >= PLAUSIBLE else QUICK_SIDE
    score_to_beat = max(CONVINCING, face.score + CLEAR_LEAD) if face else CONVINCING
    best = 0, face
    for turns in (1, 2, 3):
        turned = _turned(photo, turns)
        turned_face = _main_face(detector, turned, largest_side)
        if turned_face and turned_face.score >= score_to_beat:
            other_scores = [_score(detector, turned, turned_face.box, further) for further in (1, 2, 3)]
            if turned_face.score > max(other_scores) + CLEAR_LEAD:
                best = turns, turned_face
                score_to_beat = turned_face.score
    return best


def _fills(face: Face, photo: Image.Image) -> bool:
    """Whether a face leaves too little of the photo for another to be the main one."""
    return bool(face.box[1, 0] - face.box[0, 0] > max(photo.size) / 2)


def _main_face(detector: Detector, photo: Image.Image, largest_side: int = SMALL_FACE_SIDE) -> Face | None:
    """The most prominent face of a photo as it lies. A plausible face goes before any that is not."""
    sightings = _search(detector, photo, largest_side)
    if not sightings:
        return None
    main, *others = _ranked(sightings, photo)
    contenders = [
        other
        for other in others[:MAX_CONTENDERS]
        if other.score >= PLAUSIBLE and _prominence(other.box, photo) > CONTENDER_SHARE * _prominence(main.box, photo)
    ]
    has_rival = False
    if contenders:  # Boxes come in coarse steps of size, so landmarks decide a close contest.
        contenders.append(main)
        prominences = [_prominence(_box_of(detector.landmarks(photo, face)), photo) for face in contenders]
        main = contenders[np.argmax(prominences)]
        has_rival = sorted(prominences)[-2] >= RIVAL_SHARE * max(prominences)
    # The first sighting frames the face, so that its crop does not depend on how far the search went on.
    first = next((face for face in sightings if is_same_face(face.box, main.box)), main)
    return replace(first, score=main.score, has_rival=has_rival)


def _search(detector: Detector, photo: Image.Image, largest_side: int) -> list[Face]:
    """Every sighting of a face, at ever larger sizes, until no face that is still too small could be the main one."""
    sides = search_sides(photo)
    if max(photo.size) > sides[-1] and detector.smallest_face / sides[-1] > SMALLEST_SHARE:
        sides.append(SMALL_FACE_SIDE)
    sightings: list[Face] = []
    region = None
    for side in (side for side in sides if side <= largest_side):
        window = whole_photo(photo, side)
        if region is not None:
            window = window.cropped(region)
        for points in detector.find_faces(window.pixels):
            points = window.to_photo(points)
            face = Face(points, _score(detector, photo, points[:2]))
            if side != SMALL_FACE_SIDE or face.score >= PLAUSIBLE:  # So fine a search has many false alarms.
                sightings.append(face)
        if not sightings:
            continue
        main = _ranked(sightings, photo)[0]
        if main.score >= PLAUSIBLE:
            region = _region_of_rivals(main, photo, detector.smallest_face * max(photo.size) / side)
            if region is None:
                break
        elif side >= QUICK_SIDE:
            break
    return sightings


def _ranked(sightings: list[Face], photo: Image.Image) -> list[Face]:
    """Each face once, with its latest and so most exact box and its best score, the main one first."""
    faces: list[Face] = []
    for sighting in reversed(sightings):
        if not any(is_same_face(sighting.box, face.box) for face in faces):
            scores = [other.score for other in sightings if is_same_face(sighting.box, other.box)]
            faces.append(replace(sighting, score=max(scores, default=sighting.score)))
    return sorted(faces, key=lambda face: (face.score >= PLAUSIBLE, _prominence(face.box, photo)), reverse=True)


def _box_of(landmarks: np.ndarray) -> np.ndarray:
    """A square that is in proportion to a face, whether it looks ahead or aside."""
    eye_to_eye = np.linalg.norm(landmarks[1] - landmarks[0])
    eye_to_mouth = np.linalg.norm(landmarks[3:].mean(axis=0) - landmarks[:2].mean(axis=0))
    reach = np.maximum(eye_to_eye, eye_to_mouth)
    centre = landmarks.mean(axis=0)
    return np.array([centre - reach, centre + reach])


def _prominence(box: np.ndarray, photo: Image.Image) -> float:
    """A face's width, weighted by how central it is."""
    width = box[1, 0] - box[0, 0]
    off_centre = np.linalg.norm(box.mean(axis=0) / photo.size - 0.5)
    return max(float(width), 1) * math.exp(-((off_centre / CENTRE_SPREAD) ** 2) / 2)


def _region_of_rivals(main: Face, photo: Image.Image, unseen_width: float) -> np.ndarray | None:
    """The box outside which no face of up to `unseen_width` can rival the main one, or None if none can anywhere."""
    centre = np.array(photo.size) / 2
    least_weight = RIVAL_SHARE * _prominence(main.box, photo) / unseen_width
    is_central = (abs(main.box.mean(axis=0) - centre) < (main.box[1] - main.box[0]) / 4).all()
    if is_central or least_weight >= 1:
        return None
    off_centre = CENTRE_SPREAD * math.sqrt(-2 * math.log(least_weight))
    reach = off_centre * np.array(photo.size) + CLOSE_UP_WIDTH * unseen_width / 2
    return np.array([centre - reach, centre + reach])


def _score(detector: Detector, photo: Image.Image, box: np.ndarray, turns: int = 0) -> float:
    """The score of the face in a box, after some quarter turns anticlockwise."""
    side = detector.close_up_side
    window = close_up(photo, box, round(side / CLOSE_UP_WIDTH), side)
    return detector.score(np.ascontiguousarray(np.rot90(window.pixels, turns)))


def _turned(photo: Image.Image, turns: int) -> Image.Image:
    return photo.rotate(90 * turns, expand=True) if turns else photo


def _turned_back(points: np.ndarray, size: tuple[int, int], turns: int) -> np.ndarray:
    """Where the points of a turned photo of this size were before it was turned."""
    width, height = size
    for _ in range(turns):
        points = np.stack([height - points[:, 1], points[:, 0]], axis=1)
        width, height = height, width
    return points
