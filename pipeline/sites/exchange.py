"""The exchange: a folder or an fsspec URL that every party can read and write, and that nobody trusts.

Files are fetched by name, since listings may lag, and no rename is relied on.
"""

import contextlib
import functools
import logging
import os
import posixpath
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pipeline.errors import UserError, require_extra

LOGIN = re.compile(r"(?<=://)([^:/@]*):(.*)@")
QUERY = re.compile(r"(://[^?]*)\?(.*)")
SHORTEST_SILENCE, LONGEST_SILENCE = 1.0, 30.0


class Unreachable(UserError):
    """A party that is waiting tries again."""


def without_credentials(url: str) -> str:
    return QUERY.sub(r"\1", LOGIN.sub(r"\1@", url))


def _share(system: Any, path: str, bits: int) -> None:
    """Whoever may use a folder may use what is posted in it, whatever the poster's umask."""
    parent = posixpath.dirname(path)
    with contextlib.suppress(OSError):  # some servers and mounts do not allow it
        if "sftp" in system.protocol:
            system.ftp.chmod(path, system.ftp.stat(parent).st_mode & bits)
        elif "file" in system.protocol:
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
            os.fchmod(descriptor, Path(parent).stat().st_mode & bits)
            os.close(descriptor)


@dataclass(eq=False, repr=False)
class Exchange:
    url: str
    deadline: float | None = None  # by time.monotonic, when --wait is over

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
            root = posixpath.dirname(path)
            # Writing through a link that someone left here would overwrite a file of ours.
            with contextlib.suppress(OSError):
                system.rm_file(path)
            try:
                system.pipe_file(path, content)
            except FileNotFoundError:
                if not {"file", "sftp"}.intersection(system.protocol):
                    raise  # a store of objects has no folders, and would make a mistyped bucket
                system.makedirs(root, exist_ok=True)
                _share(system, root, 0o2775)
                system.pipe_file(path, content)
            _share(system, path, 0o666)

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

            return CheckedSftp.at(self.url, self._patience())
        limits = {
            "connect_timeout": self._patience(),
            "read_timeout": self._patience(),
            "retries": {"max_attempts": 0},
        }
        own = {"config_kwargs": limits | fsspec.config.conf.get("s3", {}).get("config_kwargs", {})}
        system, root = fsspec.core.url_to_fs(
            self.url, skip_instance_cache=True, **own if self.url.startswith("s3") else {}
        )
        system.retries = 1  # a party that is waiting tries again itself
        return system, root

    def _patience(self) -> float:
        """How long a server may be silent. A command with no --wait gives it the longest."""
        left = LONGEST_SILENCE if self.deadline is None else self.deadline - time.monotonic()
        return min(LONGEST_SILENCE, max(SHORTEST_SILENCE, left))

    @contextlib.contextmanager
    def _reaching(self, name: str) -> Iterator[tuple[Any, str]]:
        try:
            system, root = self._connection
            system.invalidate_cache()
            if "sftp" in system.protocol:
                system.ftp.get_channel().settimeout(self._patience())
            yield system, f"{root.rstrip('/')}/{name}"
        except UserError:
            raise
        except Exception as error:  # each protocol's library has errors of its own
            if client := getattr(vars(self).pop("_connection", [None])[0], "client", None):
                client.close()  # or each try would leave a thread and a socket behind
            cause = (str(error).strip() or type(error).__name__).splitlines()[0]
            for secret in (found[2] for pattern in (LOGIN, QUERY) if (found := pattern.search(self.url))):
                cause = cause.replace(secret, "***").replace(unquote(secret), "***") if secret else cause
            raise Unreachable(
                f"Cannot reach {name} in the exchange {self}: {cause}\nCheck --exchange and its credentials."
            ) from None
