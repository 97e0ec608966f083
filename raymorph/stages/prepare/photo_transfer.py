"""Reading a user's photo on any node of the cluster, even if it lies on the driver's own disk."""

from pathlib import Path

import ray
from PIL import Image

from raymorph.faces.photos import UnusablePhoto, read_photo
from raymorph.stages.cluster import on_node, this_node
from raymorph.storage.contents import FileContents
from raymorph.storage.paths import StoragePath

UNEXPECTED_ERROR = "unexpected error"
"""The start of a reject's reason that may not be the photo's fault. The next command tries such a photo again."""

_read_file = ray.remote(num_cpus=0)(lambda path: FileContents.read(path))


def fetch_photo(path: StoragePath, driver_node: str) -> Image.Image:
    """Reads a photo. A local path is one on the disk of `driver_node`, the node where the command runs."""
    try:
        if not isinstance(path, Path):
            contents = FileContents.read(path)
        elif this_node() == driver_node:
            return read_photo(path)
        else:
            read_on_driver = _read_file.options(scheduling_strategy=on_node(driver_node))
            contents = ray.get(read_on_driver.remote(path))
    except OSError as error:  # The file was readable a moment ago. An outage of S3 raises no OSError.
        raise UnusablePhoto(f"{UNEXPECTED_ERROR}: the file cannot be read ({error.strerror})") from None
    with contents.on_disk() as local_copy:
        return read_photo(local_copy)
