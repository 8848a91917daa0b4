"""A file on a web server, at an address that the user typed."""

import hashlib
import os
from dataclasses import dataclass, field
from http.client import HTTPException
from pathlib import Path
from typing import ClassVar
from urllib.error import HTTPError
from urllib.parse import quote, urlsplit
from urllib.request import Request, urlopen

from kornia_sahomo.errors import InputError

_PATIENCE = 30  # s


@dataclass(frozen=True)
class Url:
    """It prints without its query, which may hold a token."""

    address: str = field(repr=False)
    GDAL_OPTIONS: ClassVar[dict[str, object]] = {
        "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",  # no sidecars are looked for
        "GDAL_HTTP_CONNECTTIMEOUT": _PATIENCE,
        "GDAL_HTTP_LOW_SPEED_TIME": _PATIENCE,
        "GDAL_HTTP_LOW_SPEED_LIMIT": 1,
        "GDAL_HTTP_MAX_RETRY": 3,
        "GDAL_HTTP_RETRY_DELAY": 1,
    }

    def __str__(self) -> str:
        return self.address.partition("?")[0]

    def fingerprint(self) -> list[str]:
        """It changes when the file does. Raises `InputError` unless the server gives parts of the file."""
        try:
            with urlopen(Request(self.address, headers={"Range": "bytes=0-0"}), timeout=_PATIENCE) as reply:
                status, headers = reply.status, reply.headers
        except HTTPError as error:
            error.close()
            raise InputError(
                f"{self} cannot be read: the server answers {error.code} {error.reason}"
            ) from None
        except (OSError, ValueError, HTTPException) as error:
            why = getattr(error, "reason", type(error).__name__)
            raise InputError(f"{self} cannot be reached: {why}") from None
        if status != 206:
            raise InputError(f"the server of {self} does not give parts of files; download it instead")
        marks = [headers.get(name, "") for name in ("Content-Range", "ETag", "Last-Modified")]
        # Without a mark of its version, the query may be what names the file.
        return [str(self), *marks, "" if marks[1] else hashlib.sha256(self.address.encode()).hexdigest()]


def path_or_url(name: str | os.PathLike[str] | Url) -> Path | Url:
    if isinstance(name, Url):
        return name
    if not (isinstance(name, str) and name.lower().startswith(("http://", "https://"))):
        return Path(name)
    try:
        parts = urlsplit(name)
    except ValueError:
        raise InputError("the reference's address is not a valid URL") from None
    if "@" in parts.netloc:
        raise InputError("an address with a user name or password is not read; use a signed one")
    return Url(parts._replace(path=quote(parts.path, "/%:@!$&'()*+,;="), fragment="").geturl())
