import functools
import hashlib
import http.server
import threading

import numpy as np
import pytest
from support import SHARED, digits, needs_shared, write_idx, write_split

from pipeline.datasets import DataSettings, glyphs, open_source
from pipeline.errors import UserError


def source(folder, dataset="mnist", **settings):
    return open_source(DataSettings(dataset=dataset, data_dir=folder, **{"stdnt_share": 60, **settings}))


def write_all(folder, suffix=""):
    write_split(folder, "train", *digits(200, 0), suffix)
    write_split(folder, "t10k", *digits(100, 1), suffix)


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize(
    ("dataset", "folder", "data_dir"),
    [
        ("mnist", "mnist", ""),
        ("mnist", "MNIST/raw", ""),
        ("mnist", "MNIST/raw", "MNIST/raw"),
        ("fashion-mnist", "FashionMNIST/raw", ""),
        ("fashion-mnist", "fashion-mnist", "fashion-mnist"),
    ],
)
def test_every_layout_gives_the_same_rows(tmp_path, dataset, folder, data_dir, suffix):
    write_all(tmp_path / folder, suffix)
    found = source(tmp_path / data_dir, dataset)
    private, public = found.load_private(), found.load_public()
    np.testing.assert_array_equal(private.x, digits(200, 0)[0])
    np.testing.assert_array_equal(private.y, digits(200, 0)[1])
    np.testing.assert_array_equal(public.pool, digits(100, 1)[0][:60])
    np.testing.assert_array_equal(public.test_y, digits(100, 1)[1][60:])


def test_one_data_sets_folder_is_never_read_as_the_other(tmp_path):
    write_all(tmp_path / "mnist")
    assert not source(tmp_path / "mnist", "fashion-mnist").is_available()


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("images-idx3", lambda path: path.write_bytes(path.read_bytes()[:-20]), "Cannot read"),
        ("images-idx3", lambda path: path.write_bytes(b""), "Cannot read"),
        ("images-idx3", lambda path: path.write_text("<html>Not found</html>"), "Cannot read"),
        ("images-idx3", lambda path: write_idx(path, np.zeros(200)), "3-dimensional"),
        ("images-idx3", lambda path: write_idx(path, np.zeros((200, 8, 8))), "28x28"),
        ("labels-idx1", lambda path: write_idx(path, np.zeros(199)), "differ in length"),
        ("labels-idx1", lambda path: write_idx(path, np.full(200, 10)), "labels above 9"),
    ],
)
@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_a_bad_file_is_named(tmp_path, name, damage, message, suffix):
    write_all(tmp_path / "mnist", suffix)
    damage(tmp_path / "mnist" / f"train-{name}-ubyte{suffix}")
    with pytest.raises(UserError, match=message) as error:
        source(tmp_path).load_private()
    assert name in str(error.value)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """torchvision's MNIST, pointed at a server on the loopback address."""
    from torchvision.datasets import MNIST

    served = tmp_path / "served"
    write_all(served, ".gz")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(MNIST, "mirrors", [f"http://127.0.0.1:{server.server_port}/"])
        sums = [(path.name, hashlib.md5(path.read_bytes()).hexdigest()) for path in sorted(served.iterdir())]
        monkeypatch.setattr(MNIST, "resources", sums)
        yield served
        server.shutdown()


def test_missing_files_are_downloaded(space, mirror):
    folder = space.run("CountVotes", data_dir="fresh", stdnt_share=60)
    assert np.load(folder / "vote_counts.npy").shape == (60, 10)
    assert {path.name for path in (space.folder / "fresh/mnist").iterdir()} == {
        p.name for p in mirror.iterdir()
    }


def test_a_failed_download_says_which_files_to_put_where(space, mirror, capsys):
    names = [path.name for path in mirror.iterdir()]
    (mirror / "train-labels-idx1-ubyte.gz").unlink()
    assert not space.succeeds(data_dir="fresh")
    message = capsys.readouterr().err
    assert all(name in message for name in names)
    assert str(space.folder / "fresh/mnist") in message
    assert not list((space.folder / "fresh/mnist").iterdir())


@needs_shared
def test_real_mnist_has_its_known_counts():
    mnist = source(SHARED / "data", stdnt_share=None)
    private, public = mnist.load_private(), mnist.load_public()
    assert np.bincount(private.y).tolist() == [5923, 6742, 5958, 6131, 5842, 5421, 5918, 6265, 5851, 5949]
    assert private.x.mean() / 255 == pytest.approx(0.1307, abs=1e-4)
    assert (len(public.pool), len(public.test_y)) == (9000, 1000)


def test_glyphs_can_be_resized_and_share_no_row_between_sides(tmp_path):
    small, large = (source(tmp_path, "glyphs", glyph_rows=rows, glyph_classes=26) for rows in (250, 1001))
    private, public = large.load_private(), large.load_public()
    assert private.x.shape == (1001, 28, 28)
    assert set(private.y) == set(range(26)) == set(range(len(public.classes)))
    np.testing.assert_array_equal(small.load_private().x, private.x[:250])
    images = np.concatenate([private.x, public.pool, public.test_x])
    assert len({image.tobytes() for image in images}) == len(images)


def test_every_font_has_every_character():
    from matplotlib.ft2font import FT2Font

    assert len(set(glyphs.ALPHABET)) == len(glyphs.ALPHABET) >= 150
    for path in glyphs.font_files():
        assert set(map(ord, glyphs.ALPHABET)) <= set(FT2Font(str(path)).get_charmap()), path.name
