"""The structure of JPEG, PNG and TIFF files, which tells damage to the picture from damage to its metadata.

Pillow alone gets both wrong. It refuses a sound picture for one broken comment, and it paints a JPEG's lost part grey.
"""

import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

JPEG_SIGNATURE = b"\xff\xd8"
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
TIFF_SIGNATURES = (b"II*\0", b"MM\0*")

# JPEG's markers (ITU-T T.81, table B.1).
SEQUENTIAL_FRAMES = (0xC0, 0xC1)
PROGRESSIVE_FRAME = 0xC2
HUFFMAN_TABLES = 0xC4
END_OF_IMAGE = 0xD9
START_OF_SCAN = 0xDA
METADATA = (*range(0xE0, 0xF0), 0xFE)
MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")  # Restart markers and escaped bytes belong to a scan's data.
MAX_SEGMENTS = 20_000  # More than any sound file has.

EXIF_PREFIX = b"Exif\0\0"
# The metadata that bears on colours or orientation, by how it begins, with the least length at which it is whole.
NEEDED_METADATA = {b"JFIF\0": 14, b"Adobe": 12, b"ICC_PROFILE\0": 15, b"http://ns.adobe.com/xap/1.0/\0": 29}
LOST_SECTOR = bytes(256)
LOOKAHEAD = bytes(16)  # The decoder reads a few bytes beyond those that it needs.

PNG_PICTURE_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")

TIFF_XMP_TAG = 700
TIFF_UNKNOWN_TAG = 65000
TIFF_BYTE_TYPES = (1, 7)


class Segment(NamedTuple):
    """One part of a JPEG file."""

    marker: int
    content: bytes
    scan_data: bytes = b""
    """The compressed pixels that follow the header of a scan."""

    def encoded(self) -> bytes:
        if self.marker == END_OF_IMAGE:
            return bytes([0xFF, self.marker])
        return struct.pack(">BBH", 0xFF, self.marker, len(self.content) + 2) + self.content + self.scan_data


def strict_jpeg(data: bytes) -> tuple[bytes, bytes]:
    """A JPEG file in a form that decodes only if its picture is whole, and the EXIF data that was taken out of it."""
    segments = list(islice(_segments(data), MAX_SEGMENTS))
    exif = b"".join(s.content.removeprefix(EXIF_PREFIX) for s in segments if s.content.startswith(EXIF_PREFIX))
    segments = [segment for segment in segments if _is_needed(segment)]
    for frame in segments:
        if frame.marker in SEQUENTIAL_FRAMES:
            segments = _open_ended(segments, frame)
            break
        if frame.marker == PROGRESSIVE_FRAME:
            _check_scans_are_complete(segments, frame)
            break
    return JPEG_SIGNATURE + b"".join(segment.encoded() for segment in segments), exif


def _segments(data: bytes) -> Iterator[Segment]:
    """The segments of the file's first picture, as far as they go."""
    match = MARKER.search(data)
    while match:
        marker = match[0][1]
        if marker == END_OF_IMAGE:
            yield Segment(marker, b"")
            return
        start = match.end() + 2
        end = match.end() + int.from_bytes(data[match.end() : start])
        match = MARKER.search(data, end)
        if marker == START_OF_SCAN:
            yield Segment(marker, data[start:end], data[end : match.start() if match else None])
        else:
            yield Segment(marker, data[start:end])


def _is_needed(segment: Segment) -> bool:
    if segment.marker not in METADATA:
        return True
    content = segment.content
    return any(content.startswith(prefix) and len(content) >= length for prefix, length in NEEDED_METADATA.items())


def _open_ended(segments: list[Segment], frame: Segment) -> list[Segment]:
    """A sequential JPEG that stops with its scan's data.

    At a marker, the decoder fills the rest of the picture with grey. Without one, it reports that data is missing.
    """
    markers = [segment.marker for segment in segments]
    if START_OF_SCAN not in markers:
        raise ValueError("the picture's data is missing")
    header = segments[: markers.index(START_OF_SCAN)]
    scan = segments[len(header)]
    if scan.content[0] != frame.content[5]:  # Each colour has a scan of its own, so the decoder needs the end marker.
        return segments
    scan_data = scan.scan_data.rstrip(b"\xff")
    if not _zeros_mean_flat_colour(header):
        scan_data = scan_data.partition(LOST_SECTOR)[0]
    return [*header, scan._replace(scan_data=scan_data + LOOKAHEAD)]


def _zeros_mean_flat_colour(header: list[Segment]) -> bool:
    """Whether a sound scan can have a long run of zeros: in each Huffman table, the first code means no change."""
    first_symbols = []
    for tables in (segment.content for segment in header if segment.marker == HUFFMAN_TABLES):
        while len(tables) > 17:  # A table is its number, 16 counts of symbols, and the symbols.
            first_symbols.append(tables[17])
            tables = tables[17 + sum(tables[1:17]) :]
    return not any(first_symbols)


def _check_scans_are_complete(segments: list[Segment], frame: Segment) -> None:
    """Checks that a progressive JPEG's scans bring the last bit of all 64 coefficients of each colour."""
    missing = {(colour, coefficient) for colour in frame.content[6::3] for coefficient in range(64)}
    for scan in (segment.content for segment in segments if segment.marker == START_OF_SCAN):
        first, last, bits = scan[-3:]
        if bits & 0x0F == 0:
            missing -= {(colour, coefficient) for colour in scan[1:-3:2] for coefficient in range(first, last + 1)}
    if missing:
        raise ValueError("part of the picture is missing")


def sound_png(data: bytes, metadata: tuple[bytes, ...] | None = None) -> bytes:
    """A PNG file without the metadata that fails its checksum. `metadata` names the only kinds to keep."""
    chunks = [PNG_SIGNATURE]
    start = len(PNG_SIGNATURE)
    while start + 12 <= len(data):  # A chunk is its length, its kind, its content and a checksum.
        length, kind = struct.unpack_from(">I4s", data, start)
        chunk = data[start : start + length + 12]
        start += length + 12
        is_sound = zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])
        if kind == b"IEND":
            return b"".join([*chunks, chunk])
        if kind in PNG_PICTURE_CHUNKS and not is_sound:
            raise ValueError("the picture's data is cut short or fails its checksum")
        if is_sound and (metadata is None or kind in PNG_PICTURE_CHUNKS + metadata):
            chunks.append(chunk)
    return b"".join(chunks)


def sound_tiff(data: bytes) -> bytes:
    """A TIFF file in which a mistyped XMP tag, the one that Pillow trips over, has a number that means nothing."""
    order = "<" if data.startswith(b"II") else ">"
    with suppress(struct.error):  # The decoder will tell what a directory that is cut short means for the picture.
        (directory,) = struct.unpack_from(f"{order}I", data, 4)
        (count,) = struct.unpack_from(f"{order}H", data, directory)
        for entry in range(directory + 2, directory + 2 + 12 * count, 12):
            tag, value_type = struct.unpack_from(f"{order}HH", data, entry)
            if tag == TIFF_XMP_TAG and value_type not in TIFF_BYTE_TYPES:
                return data[:entry] + struct.pack(f"{order}H", TIFF_UNKNOWN_TAG) + data[entry + 2 :]
    return data
