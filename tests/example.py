"""Four morphs, two subjects each, three probes a subject, on a similarity system and a distance system."""

import json

THRESHOLDS = {"A": [0.5, True], "B": [0.4, False]}
SCORES = {
    "A": [
        [[0.7, 0.6, 0.8], [0.6, 0.9, 0.7]],
        [[0.7, 0.4, 0.3], [0.2, 0.6, 0.4]],
        [[0.9, 0.8, 0.7], [0.5, 0.4, 0.3]],
        [[0.6, 0.7, 0.2], [0.8, 0.6, 0.9]],
    ],
    "B": [
        [[0.3, 0.5, 0.6], [0.2, 0.3, 0.7]],
        [[0.5, 0.6, 0.7], [0.1, 0.2, 0.3]],
        [[0.1, 0.2, 0.3], [0.3, 0.2, 0.6]],
        [[0.4, 0.5, 0.6], [0.1, 0.1, 0.1]],
    ],
}
BONA_FIDE = [0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.6, 0.7]
MORPHS = [0.32, 0.55, 0.65, 0.8, 0.9]


def map_rows(system):
    """The system's scores in the MAP tool's format: a row for each morph and subject."""
    rows = []
    for morph, subjects in enumerate(SCORES[system], 1):
        for subject, scores in enumerate(subjects, 1):
            rows.append([f"M{morph}", f"S{subject}", *map(str, scores)])
    return rows


def mvr_rows(system):
    """The system's scores in dasec/mvr's format: a row for each score."""
    rows = []
    for morph, subject, *scores in map_rows(system):
        rows += [[morph, subject, str(sample), score] for sample, score in enumerate(scores)]
    return rows


def write(path, rows, separator="\t", end="\r\n", start=""):
    """Writes the rows as a text table, and returns its path."""
    lines = [separator.join(row) + end for row in rows]
    path.write_bytes((start + "".join(lines)).encode())
    return path


def write_all(folder):
    """Writes each system's score file and the thresholds, and returns the folder."""
    for system in SCORES:
        write(folder / f"{system}.txt", map_rows(system))
    (folder / "limits.json").write_text(json.dumps(THRESHOLDS))
    return folder
