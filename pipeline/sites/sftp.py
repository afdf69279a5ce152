"""SFTP that connects as `ssh` does: by ~/.ssh/config, and only to a server whose host key is known.

fsspec's own accepts any key, and would hand a password to whoever answers.
"""

import contextlib
import io
import shlex
from pathlib import Path
from urllib.parse import unquote

import paramiko
from fsspec.implementations.sftp import SFTPFileSystem
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

from pipeline.errors import UserError

BLOCK_BYTES = 32_768  # the most that one request may ask for


class CheckedSftp(SFTPFileSystem):
    """fsspec's SFTP file system, with host keys checked and with quicker reads."""

    @classmethod
    def at(cls, url: str, seconds: float) -> tuple["CheckedSftp", str]:
        """Connect, and return the file system and the URL's folder.

        It gives up on a server that is silent for so many `seconds`.
        """
        parts = cls._get_kwargs_from_urls(url)
        decoded = {name: unquote(value) if isinstance(value, str) else value for name, value in parts.items()}
        limits = dict.fromkeys(("timeout", "banner_timeout", "auth_timeout", "channel_timeout"), seconds)
        return cls(**decoded, **limits, skip_instance_cache=True), unquote(cls._strip_protocol(url))

    def cat_file(self, path: str, start: int, end: int) -> bytes:
        """Read a range. fsspec's own asks for one small block at a time, and copies all it has after each."""
        with self.ftp.open(path) as file:
            end = min(end, file.stat().st_size)
            file.seek(start)
            file.prefetch(end)
            return b"".join(file.read(min(BLOCK_BYTES, end - at)) for at in range(start, end, BLOCK_BYTES))

    def pipe_file(self, path: str, value: bytes) -> None:
        self.ftp.putfo(io.BytesIO(value), path, confirm=False)

    def _connect(self) -> None:
        config = _ssh_config().lookup(self.host)
        host = config["hostname"]
        options = {
            "port": int(config.get("port", 22)),
            "username": config.get("user"),
            "key_filename": [key for key in config.get("identityfile", ()) if Path(key).is_file()],
            **self.ssh_kwargs,
        }
        jump = config.get("proxyjump", "none")
        if jump != "none":
            *before, last = jump.split(",")
            hops = ["-J", ",".join(before)] if before else []
            config["proxycommand"] = shlex.join(
                ["ssh", *hops, "-W", f"{host}:{options['port']}", f"ssh://{last}"]
            )
        if config.get("proxycommand"):
            options["sock"] = paramiko.ProxyCommand(config["proxycommand"])

        user_files = config.get("userknownhostsfile", "~/.ssh/known_hosts ~/.ssh/known_hosts2")
        global_files = config.get("globalknownhostsfile", "/etc/ssh/ssh_known_hosts")
        files = [Path(name).expanduser() for name in shlex.split(f"{user_files} {global_files}")]
        accepts_new = config.get("stricthostkeychecking", "ask").lower() in ("no", "off", "accept-new")
        self.client = paramiko.SSHClient()
        revoked = _load_known_hosts(self.client, files)
        self.client.set_missing_host_key_policy(_UnknownHost(files[0], revoked, accepts_new))
        try:
            self.client.connect(host, **options)
        except paramiko.BadHostKeyException:
            raise UserError(
                f"The host key of {host} is not the one in {files[0]}, so someone may be posing as that "
                "server. Nothing was sent.\nAsk its owner whether the key has changed."
            ) from None
        self.ftp = self.client.open_sftp()


def _ssh_config() -> paramiko.SSHConfig:
    file = Path("~/.ssh/config").expanduser()
    return paramiko.SSHConfig.from_path(file) if file.is_file() else paramiko.SSHConfig()


class _UnknownHost(paramiko.MissingHostKeyPolicy):
    """Refuses a server whose key is unknown, or records the key if the user's config accepts new ones."""

    def __init__(self, file: Path, revoked: set[str], accepts_new: bool) -> None:
        self._file = file
        self._revoked = revoked
        self._accepts_new = accepts_new

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        if key.get_base64() in self._revoked or not self._accepts_new:
            raise UserError(
                f"The host key of {hostname}, {key.fingerprint}, is not trusted in {self._file}. Nothing was "
                "sent.\nCheck that fingerprint with the server's owner, and connect once with sftp to record "
                "it."
            )
        self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._file.open("a") as known:
            known.write(f"\n{hostname} {key.get_name()} {key.get_base64()}\n")


def _load_known_hosts(client: paramiko.SSHClient, files: list[Path]) -> set[str]:
    """Give the client the host keys in these files, and return those that are revoked.

    paramiko's own loader fails on a line with a marker, such as @revoked.
    """
    lines = [line.split() for file in files if file.is_file() for line in file.read_text().splitlines()]
    revoked = {words[3] for words in lines if len(words) > 3 and words[0] == "@revoked"}
    for words in lines:
        if len(words) > 2 and words[0][0] not in "@#" and words[2] not in revoked:
            with contextlib.suppress(InvalidHostKey, paramiko.SSHException):
                entry = HostKeyEntry.from_line(" ".join(words[:3]))
                if entry is None:
                    continue
                for name in entry.hostnames:
                    client.get_host_keys().add(name, entry.key.get_name(), entry.key)
    return revoked
