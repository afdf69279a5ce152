"""The Adult census table, from UCI's two files. It goes through the same reader as a user's table."""

import hashlib
import itertools
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from pipeline.datasets.built_in.official import Labelled, Official
from pipeline.reading.base import Input
from pipeline.reading.classes import match_labels
from pipeline.reading.encodings import Encoding, Kind
from pipeline.reading.options import ReadOptions, Roles

HEADER = (
    "age,workclass,fnlwgt,education,education-num,marital-status,occupation,relationship,"
    "race,sex,capital-gain,capital-loss,hours-per-week,native-country,income"
)
ROLES = Roles(label="income")
SHA256 = {
    "adult.data": "5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d",
    "adult.test": "a2a9044bc167a35b2361efbabec64e89d69ce82d9790d2980119aac5fd7e9c05",
}
MAX_FILE_BYTES = 10_000_000


class Adult(Official):
    """UCI's Adult table, whose label says whether a person's income is over 50K."""

    private_files = ("adult.data",)
    public_files = ("adult.test",)
    label = "income"
    classes = ("<=50K", ">50K")
    default_pool_rows = 4999
    other_folders = ("",)
    url = "https://archive.ics.uci.edu/static/public/2/adult.zip"

    @property
    def kind(self) -> Kind:
        return "table"

    def download(self, scratch: str) -> None:
        from torchvision.datasets.utils import download_url

        download_url(self.url, scratch, "adult.zip")
        for name, digest in SHA256.items():
            try:
                with zipfile.ZipFile(Path(scratch, "adult.zip")) as archive, archive.open(name) as file:
                    content = file.read(MAX_FILE_BYTES)
            except (zipfile.BadZipFile, zlib.error, KeyError) as error:
                raise RuntimeError(f"the archive has no readable {name}") from error
            if hashlib.sha256(content).hexdigest() != digest:
                raise RuntimeError(f"{name} does not have the official file's checksum")
            Path(scratch, name).write_bytes(content)

    def encoding(self, files: tuple[str, ...], pool_rows: int | None) -> Encoding:
        return _table(self.paths(files)[0], pool_rows).infer(ROLES)

    def labelled(self, files: tuple[str, ...], encoding: Encoding | None) -> Labelled:
        assert encoding is not None
        loaded = _table(self.paths(files)[0]).read(encoding, ROLES, labelled=True)
        return loaded.x, match_labels(loaded, self.classes, drop_unknown=False, is_private=False)


def _table(path: Path, first_rows: int | None = None) -> Input:
    """Open one of UCI's files as a table with a header, cut to `first_rows` rows if that is given."""
    from pipeline.reading.formats.delimited import delimited_rows
    from pipeline.reading.sheets import Row, in_pieces, sheet_of_rows
    from pipeline.reading.table import TableInput

    def rows() -> Iterator[Row]:
        yield 0, HEADER.split(",")
        # adult.test opens with a comment, and ends each label with a full stop.
        lines = (
            row
            for row in delimited_rows(path, ReadOptions(), ",")
            if row[1] and not row[1][0].startswith("|")
        )
        for line, cells in itertools.islice(lines, first_rows):
            yield line, [*cells[:-1], cells[-1].removesuffix(".")]

    def pieces(start: int, width: int) -> Iterator[list[Row]]:
        return in_pieces((row for row in rows() if row[0] >= start), width)

    options = ReadOptions()
    return TableInput(
        str(path), lambda _: sheet_of_rows(str(path), rows(), pieces, ["income"], options), options
    )
