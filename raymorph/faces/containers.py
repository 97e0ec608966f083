"""The structure of JPEG, PNG, TIFF and AVIF files, which tells damage to the picture from damage to its metadata.

Pillow alone gets both wrong. It refuses a sound picture for one broken comment, and it paints a JPEG's lost part grey.
"""

import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, product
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
METADATA_MARKERS = (*range(0xE0, 0xF0), 0xFE)
ANY_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")  # Restart markers and escaped bytes belong to a scan's data.

MAX_SEGMENTS = 20_000  # No sound file has so many.
COEFFICIENTS_PER_BLOCK = 64
HUFFMAN_HEADER_BYTES = 17  # A table is its number, 16 counts of symbols, and then the symbols.
EXIF_PREFIX = b"Exif\0\0"
# The metadata that bears on colours or orientation, by how it begins, with the least length at which it is whole.
NEEDED_METADATA = {b"JFIF\0": 14, b"Adobe": 12, b"ICC_PROFILE\0": 15, b"http://ns.adobe.com/xap/1.0/\0": 29}
LOST_SECTOR = bytes(256)  # What a disk has lost comes back as a run of zeros.
LOOKAHEAD = bytes(16)  # The decoder reads a few bytes beyond those that it needs.

PNG_PICTURE_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
PNG_CHUNK_OVERHEAD = 12  # Its length and its type stand before a chunk's content, and a checksum after: 4 bytes each.

TIFF_ENTRY_BYTES = 12
TIFF_XMP_TAG = 700
TIFF_UNKNOWN_TAG = 65000
TIFF_BYTE_TYPES = (1, 7)


class JpegSegment(NamedTuple):
    """One part of a JPEG file."""

    marker: int
    content: bytes
    scan_data: bytes = b""
    """The compressed pixels that follow the header of a scan."""

    def encoded(self) -> bytes:
        if self.marker == END_OF_IMAGE:
            return bytes([0xFF, self.marker])
        length = len(self.content) + 2  # It counts its own two bytes.
        return struct.pack(">BBH", 0xFF, self.marker, length) + self.content + self.scan_data


class StrictJpeg(NamedTuple):
    """A JPEG file that decodes only if its picture is whole, and the EXIF data that was taken out of it."""

    data: bytes
    exif: bytes


def strict_jpeg(data: bytes) -> StrictJpeg:
    """Rewrites a JPEG file so that broken metadata cannot stop the decoder, and missing pixels do."""
    all_segments = list(islice(_read_segments(data), MAX_SEGMENTS))
    exif_segments = [segment for segment in all_segments if segment.content.startswith(EXIF_PREFIX)]
    exif = b"".join(segment.content.removeprefix(EXIF_PREFIX) for segment in exif_segments)

    segments = [segment for segment in all_segments if _is_needed(segment)]
    frame = next((segment for segment in segments if segment.marker in (*SEQUENTIAL_FRAMES, PROGRESSIVE_FRAME)), None)
    if frame and frame.marker == PROGRESSIVE_FRAME:
        _check_scans_are_complete(segments, frame)
    elif frame:
        segments = _without_end_marker(segments, frame)
    return StrictJpeg(JPEG_SIGNATURE + b"".join(segment.encoded() for segment in segments), exif)


def _read_segments(data: bytes) -> Iterator[JpegSegment]:
    """The segments of the file's first picture, as far as they go."""
    match = ANY_MARKER.search(data)
    while match:
        _prefix, marker = match.group()
        if marker == END_OF_IMAGE:
            yield JpegSegment(marker, b"")
            return
        length_start = match.end()
        content_start = length_start + 2
        content_end = length_start + int.from_bytes(data[length_start:content_start])
        content = data[content_start:content_end]

        match = ANY_MARKER.search(data, content_end)
        if marker == START_OF_SCAN:
            scan_end = match.start() if match else len(data)
            yield JpegSegment(marker, content, scan_data=data[content_end:scan_end])
        else:
            yield JpegSegment(marker, content)


def _is_needed(segment: JpegSegment) -> bool:
    """Whether a segment belongs to the picture, or is metadata that bears on it and is whole."""
    if segment.marker not in METADATA_MARKERS:
        return True
    content = segment.content
    return any(content.startswith(prefix) and len(content) >= length for prefix, length in NEEDED_METADATA.items())


def _without_end_marker(segments: list[JpegSegment], frame: JpegSegment) -> list[JpegSegment]:
    """The segments of a sequential JPEG, cut off where its scan's data ends or was lost.

    At a marker, the decoder fills the rest of the picture with grey. Without one, it reports that data is missing.
    """
    markers = [segment.marker for segment in segments]
    if START_OF_SCAN not in markers:
        raise ValueError("the picture's data is missing")
    scan_index = markers.index(START_OF_SCAN)
    header = segments[:scan_index]
    scan = segments[scan_index]

    colours_in_scan = scan.content[0]
    colours_in_frame = frame.content[5]
    if colours_in_scan != colours_in_frame:  # Each colour has a scan of its own, so the decoder needs the end marker.
        return segments
    scan_data = scan.scan_data.rstrip(b"\xff")
    if not _zeros_mean_flat_colour(header):
        scan_data, _, _ = scan_data.partition(LOST_SECTOR)
    return [*header, scan._replace(scan_data=scan_data + LOOKAHEAD)]


def _zeros_mean_flat_colour(header: list[JpegSegment]) -> bool:
    """Whether a sound scan can have a long run of zeros: in each Huffman table, the first code means no change."""
    for segment in header:
        if segment.marker != HUFFMAN_TABLES:
            continue
        tables = segment.content
        while len(tables) > HUFFMAN_HEADER_BYTES:
            first_symbol = tables[HUFFMAN_HEADER_BYTES]
            if first_symbol != 0:
                return False
            symbol_count = sum(tables[1:HUFFMAN_HEADER_BYTES])
            tables = tables[HUFFMAN_HEADER_BYTES + symbol_count :]
    return True


def _check_scans_are_complete(segments: list[JpegSegment], frame: JpegSegment) -> None:
    """Checks that a progressive JPEG's scans bring the last bit of every coefficient of each colour."""
    frame_colours = frame.content[6::3]
    missing = set(product(frame_colours, range(COEFFICIENTS_PER_BLOCK)))
    for scan in segments:
        if scan.marker != START_OF_SCAN:
            continue
        scan_colours = scan.content[1:-3:2]
        first_coefficient, last_coefficient, bit_positions = scan.content[-3:]
        lowest_bit = bit_positions & 0x0F
        if lowest_bit == 0:
            missing -= set(product(scan_colours, range(first_coefficient, last_coefficient + 1)))
    if missing:
        raise ValueError("part of the picture is missing")


def repair_png(data: bytes, only_metadata: tuple[bytes, ...] | None = None) -> bytes:
    """Drops the metadata of a PNG file that fails its checksum, or whose type is not among `only_metadata`."""
    kept = [PNG_SIGNATURE]
    start = len(PNG_SIGNATURE)
    while start + PNG_CHUNK_OVERHEAD <= len(data):
        content_length, chunk_type = struct.unpack_from(">I4s", data, start)
        end = start + content_length + PNG_CHUNK_OVERHEAD
        chunk = data[start:end]
        start = end
        if chunk_type == b"IEND":
            kept.append(chunk)
            break

        is_sound = zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])
        is_picture = chunk_type in PNG_PICTURE_CHUNKS
        if is_picture and not is_sound:
            raise ValueError("the picture's data is cut short or fails its checksum")
        is_wanted = is_picture or only_metadata is None or chunk_type in only_metadata
        if is_sound and is_wanted:
            kept.append(chunk)
    return b"".join(kept)


def repair_tiff(data: bytes) -> bytes:
    """Gives a TIFF file's XMP tag a number that means nothing if it has the wrong type, which Pillow trips over."""
    byte_order = "<" if data.startswith(b"II") else ">"
    with suppress(struct.error):  # The decoder will tell what a directory that is cut short means for the picture.
        (directory_start,) = struct.unpack_from(f"{byte_order}I", data, 4)
        (entry_count,) = struct.unpack_from(f"{byte_order}H", data, directory_start)
        for entry_number in range(entry_count):
            entry_start = directory_start + 2 + entry_number * TIFF_ENTRY_BYTES
            tag, value_type = struct.unpack_from(f"{byte_order}HH", data, entry_start)
            if tag == TIFF_XMP_TAG and value_type not in TIFF_BYTE_TYPES:
                unknown_tag = struct.pack(f"{byte_order}H", TIFF_UNKNOWN_TAG)
                return data[:entry_start] + unknown_tag + data[entry_start + len(unknown_tag) :]
    return data


def is_avif(data: bytes) -> bool:
    return data[4:11] == b"ftypavi"


def hide_avif_exif(data: bytes) -> bytes:
    """Renames an AVIF file's EXIF data, so that the decoder ignores it even if it is broken."""
    return data.replace(b"Exif", b"skip", 1)
