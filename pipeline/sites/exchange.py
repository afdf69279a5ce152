"""The exchange: a folder or an fsspec URL that every party can read and write, and that nobody trusts.

Files are fetched by name, since listings may lag, and no rename is relied on.
"""

import contextlib
import functools
import logging
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pipeline.errors import UserError, require_extra

LOGIN = re.compile(r"(?<=://)([^:/@]*):(.*)@")
QUERY = re.compile(r"(://[^?]*)\?(.*)")


class Unreachable(UserError):
    """A party that is waiting tries again."""


def without_credentials(url: str) -> str:
    return QUERY.sub(r"\1", LOGIN.sub(r"\1@", url))


@dataclass(eq=False, repr=False)
class Exchange:
    url: str

    def __str__(self) -> str:
        return without_credentials(self.url).rstrip("/")

    @property
    def anchored(self) -> str:
        """As it may be stored: with no credentials, and the same from any folder."""
        return str(self) if "://" in self.url else str(Path(self.url).expanduser().absolute())

    def size(self, name: str) -> int | None:
        """None if there is no such file."""
        with self._reaching(name) as (system, path), contextlib.suppress(FileNotFoundError):
            found = system.info(path)
            return found["size"] if found["type"] == "file" else None
        return None

    def read(self, name: str, start: int, count: int) -> bytes:
        """Fewer bytes where the file has just gone, or is being written."""
        with self._reaching(name) as (system, path), contextlib.suppress(FileNotFoundError):
            return system.cat_file(path, start=start, end=start + count) if count else b""
        return b""

    def post(self, name: str, content: bytes) -> None:
        """Unless it is there already."""
        size = self.size(name)
        if size == len(content) and self.read(name, 0, size) == content:
            return
        with self._reaching(name) as (system, path):
            # Writing through a link that someone left here would overwrite a file of ours.
            with contextlib.suppress(OSError):
                system.rm_file(path)
            try:
                system.pipe_file(path, content)
            except FileNotFoundError:
                system.makedirs(self._connection[1], exist_ok=True)
                system.pipe_file(path, content)

    @functools.cached_property
    def _connection(self) -> tuple[Any, str]:
        fsspec = require_extra("A study", "fsspec", "sites")
        logging.getLogger("paramiko").addHandler(logging.NullHandler())  # or a lost link prints a traceback
        # Some S3 servers send a whole file's checksum with a part of it. Messages carry digests of their own.
        for setting in ("AWS_REQUEST_CHECKSUM_CALCULATION", "AWS_RESPONSE_CHECKSUM_VALIDATION"):
            os.environ.setdefault(setting, "when_required")
        if re.search(r"(^|::)(sftp|ssh)://", self.url):
            require_extra("An SFTP exchange", "paramiko", "sites")
            from pipeline.sites.sftp import CheckedSftp

            system = CheckedSftp(**CheckedSftp._get_kwargs_from_urls(self.url), skip_instance_cache=True)
            return system, CheckedSftp._strip_protocol(self.url)
        return fsspec.core.url_to_fs(self.url, skip_instance_cache=True)

    @contextlib.contextmanager
    def _reaching(self, name: str) -> Iterator[tuple[Any, str]]:
        try:
            system, root = self._connection
            system.invalidate_cache()
            yield system, f"{root.rstrip('/')}/{name}"
        except UserError:
            raise
        except Exception as error:  # each protocol's library has errors of its own
            vars(self).pop("_connection", None)
            cause = (str(error).strip() or type(error).__name__).splitlines()[0]
            for secret in (found[2] for pattern in (LOGIN, QUERY) if (found := pattern.search(self.url))):
                cause = cause.replace(secret, "***").replace(unquote(secret), "***") if secret else cause
            raise Unreachable(
                f"Cannot reach {name} in the exchange {self}: {cause}\nCheck --exchange and its credentials."
            ) from None
