"""Paths on S3-compatible storage, with the part of `pathlib`'s interface that crossteach uses."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from .errors import UserError

SCHEME = "s3://"


@cache
def _filesystem(bucket: str) -> Any:
    """Credentials, the region and `AWS_ENDPOINT_URL` come from the environment."""
    from pyarrow import fs

    return fs.FileSystem.from_uri(SCHEME + bucket)[0]


@dataclass(frozen=True)
class Remote:
    key: str  # with the bucket first

    def __str__(self) -> str:
        return SCHEME + self.key

    def __truediv__(self, name: str) -> "Remote":
        return Remote(f"{self.key}/{name}")

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def parent(self) -> "Remote":
        return Remote(self.key.rpartition("/")[0] or self.key)

    @property
    def _fs(self) -> Any:
        return _filesystem(self.key.partition("/")[0])

    def exists(self) -> bool:
        return bool(self._fs.get_file_info(self.key).type.name != "NotFound")

    def is_file(self) -> bool:
        return bool(self._fs.get_file_info(self.key).is_file)

    def size(self) -> int:
        return int(self._fs.get_file_info(self.key).size or 0)

    def glob(self, pattern: str) -> list["Remote"]:
        """Of the names directly in this folder."""
        from pyarrow import fs

        listed = self._fs.get_file_info(fs.FileSelector(self.key, allow_not_found=True))
        return [self / entry.base_name for entry in listed if fnmatchcase(entry.base_name, pattern)]

    def read_bytes(self) -> bytes:
        with self._fs.open_input_stream(self.key, compression=None) as stream:
            return bytes(stream.read())

    def unlink(self, missing_ok: bool = False) -> None:
        if not missing_ok or self.exists():
            self._fs.delete_file(self.key)

    def download(self, file: Path) -> None:
        from pyarrow import fs

        fs.copy_files(self.key, str(file), self._fs, fs.LocalFileSystem(), chunk_size=16 << 20)

    def upload(self, file: Path) -> None:
        from pyarrow import fs

        fs.copy_files(str(file), self.key, fs.LocalFileSystem(), self._fs, chunk_size=16 << 20)


Location = Path | Remote


def is_remote(place: object) -> bool:
    return str(place).startswith(SCHEME)


def locate(place: str | Location) -> Location:
    if not is_remote(place):
        return Path(str(place))
    key = re.sub("/+", "/", str(place).removeprefix(SCHEME)).strip("/")
    if not re.fullmatch(r"[\w.\-]+(/[^?]*)?", key):  # it is not repeated, since it may hold a secret
        raise UserError(
            "An S3 address is s3://BUCKET/FOLDER and nothing more. Give credentials and the server in "
            "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
        )
    return Remote(key)
