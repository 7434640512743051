"""Media types, and the content of files, as A2A carries them."""

import base64
import mimetypes
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

DATA_TYPE = "application/json"
UNKNOWN_TYPE = "application/octet-stream"


def bare_type(media_type: str) -> str:
    """In lower case, and without its parameters."""
    return media_type.partition(";")[0].strip().lower()


def is_covered(media_type: str, ranges: Iterable[str]) -> bool:
    """Whether one of the `ranges`, such as `image/*`, includes it."""
    return any(fnmatchcase(bare_type(media_type), bare_type(each)) for each in ranges)


def guess_type(name: str) -> str | None:
    # Only the last suffix is passed on, because `mimetypes` would take a name such as `data:x` for a URL.
    suffix = PurePosixPath(name).suffix.lower()
    media_type, compression = mimetypes.guess_type(f"file{suffix}", strict=False)
    return f"application/{compression}" if compression else media_type


def decode_raw(raw: str) -> bytes:
    """Raises ValueError. Protobuf's JSON allows either alphabet, with or without padding, and some break lines."""
    letters = "".join(raw.split()).rstrip("=")
    return base64.b64decode(letters + "=" * (-len(letters) % 4), altchars=b"-_", validate=True)
