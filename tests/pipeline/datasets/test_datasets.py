import contextlib
import functools
import hashlib
import http.server
import json
import pickle
import threading
import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat
from workspace import SHARED, digits, needs_shared, write_idx, write_split

from pipeline.datasets.built_in import adult, glyphs, official
from pipeline.datasets.registry import open_source
from pipeline.datasets.settings import DataSettings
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
    private, public = found.load_private(None), found.load_public()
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
        source(tmp_path).load_private(None)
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


@pytest.mark.parametrize("is_official", [True, False])
def test_adult_is_unpacked_only_if_its_checksums_match(tmp_path, mirror, monkeypatch, is_official):
    with zipfile.ZipFile(mirror / "adult.zip", "w") as archive:
        for name in adult.SHA256:
            archive.writestr(name, name + "!" * (not is_official))
            monkeypatch.setitem(adult.SHA256, name, hashlib.sha256(name.encode()).hexdigest())
    from torchvision.datasets import MNIST

    monkeypatch.setattr(adult.Adult, "url", f"{MNIST.mirrors[0]}adult.zip")
    with contextlib.nullcontext() if is_official else pytest.raises(UserError, match="checksum"):
        source(tmp_path / "fresh", "adult").fetch()
    assert (
        sorted(path.read_text() for path in tmp_path.glob("fresh/adult/*")) == [*adult.SHA256] * is_official
    )


@needs_shared
def test_adults_checksums_are_those_of_the_real_files():
    for name, digest in adult.SHA256.items():
        assert hashlib.sha256((SHARED / "data/adult" / name).read_bytes()).hexdigest() == digest


@needs_shared
def test_real_mnist_has_its_known_counts():
    mnist = source(SHARED / "data", stdnt_share=None)
    private, public = mnist.load_private(None), mnist.load_public()
    assert np.bincount(private.y).tolist() == [5923, 6742, 5958, 6131, 5842, 5421, 5918, 6265, 5851, 5949]
    assert private.x.mean() / 255 == pytest.approx(0.1307, abs=1e-4)
    assert (len(public.pool), len(public.test_y)) == (9000, 1000)


def test_glyphs_can_be_resized_and_share_no_row_between_sides(tmp_path):
    small, large = (source(tmp_path, "glyphs", glyph_rows=rows, glyph_classes=26) for rows in (250, 1001))
    private, public = large.load_private(None), large.load_public()
    assert private.x.shape == (1001, 28, 28)
    assert set(private.y) == set(range(26)) == set(range(len(public.outcome.classes)))
    np.testing.assert_array_equal(small.load_private(None).x, private.x[:250])
    images = np.concatenate([private.x, public.pool, public.test_x])
    assert len({image.tobytes() for image in images}) == len(images)


def test_every_font_has_every_character():
    from matplotlib.ft2font import FT2Font

    assert len(set(glyphs.ALPHABET)) == len(glyphs.ALPHABET) >= 150
    for path in glyphs.font_files():
        assert set(map(ord, glyphs.ALPHABET)) <= set(FT2Font(str(path)).get_charmap()), path.name


def write_svhn(folder, x, y):
    folder.mkdir(parents=True, exist_ok=True)
    for split in ("train", "test"):
        savemat(
            folder / f"{split}_32x32.mat", {"X": x.transpose(1, 2, 3, 0), "y": np.where(y, y, 10)[:, None]}
        )


def write_cifar(folder, x, y):
    folder.mkdir(parents=True, exist_ok=True)
    parts = {f"data_batch_{index + 1}": rows for index, rows in enumerate(np.split(np.arange(len(x)), 5))}
    for name, rows in {**parts, "test_batch": np.arange(len(x))}.items():
        planes = np.hstack([x[rows, :, :, channel].reshape(len(rows), -1) for channel in range(3)])
        (folder / name).write_bytes(pickle.dumps({b"data": planes, b"labels": y[rows].tolist()}, protocol=2))


@pytest.mark.parametrize(
    ("dataset", "folder", "write"),
    [
        ("svhn", "svhn", write_svhn),
        ("svhn", "", write_svhn),
        ("cifar10", "cifar10", write_cifar),
        ("cifar10", "cifar-10-batches-py", write_cifar),
    ],
)
def test_colour_data_sets_in_their_official_formats(space, dataset, folder, write):
    x, y = np.random.default_rng(0).integers(256, size=(100, 32, 32, 3), dtype=np.uint8), np.arange(100) % 10
    write(space.folder / "data" / folder, x, y)
    found = source(space.folder / "data", dataset)
    private, public = found.load_private(None), found.load_public()
    np.testing.assert_array_equal(private.x, x)
    np.testing.assert_array_equal(private.y, y)
    np.testing.assert_array_equal(public.test_x, x[60:])
    assert space.report(dataset=dataset, stdnt_share=60, nb_teachers=3, aggregator="gnmax")["test_rows"] == 40

    found.paths(found.public_files)[0].write_bytes(b"not the file")
    with pytest.raises(UserError, match="Cannot read"):
        found.load_public()


def test_a_cifar_file_cannot_run_code(tmp_path):
    write_cifar(tmp_path / "cifar10", np.zeros((10, 32, 32, 3), np.uint8), np.arange(10))
    (tmp_path / "cifar10/test_batch").write_bytes(pickle.dumps({b"data": print}))
    with pytest.raises(UserError, match="print, which is not an array"):
        source(tmp_path, "cifar10").load_public()


@needs_shared
def test_adult_gives_the_same_release_built_in_and_through_csv_files(space):
    names = ["Age", "workclass", "fnlwgt", "education", "education num", "marital-status", "occupation"]
    names += [
        "relationship",
        "race",
        "sex",
        "capital-gain",
        "capital-loss",
        "hours-per-week",
        "native-country",
        "income",
    ]
    train, test = (
        pd.read_csv(
            SHARED / "data/adult" / name, names=names, comment="|", skipinitialspace=True, na_values="?"
        )
        for name in ("adult.data", "adult.test")
    )
    assert (len(train), len(test), (train.income == ">50K").sum()) == (32561, 16281, 7841)
    test["income"] = test.income.str.rstrip(".")
    train.to_csv("census.csv", index=False)
    test[:4999].drop(columns="income").to_csv("pool.csv", index=False)
    test[4999:].to_csv("test.csv", index=False)

    full = {"stdnt_share": None, "nb_teachers": 250, "epsilon": None, "insecure_noise_seed": 0}
    built_in = space.run(dataset="adult", data_dir=SHARED / "data", **full)
    assert json.loads((built_in / "report.json").read_text())["accuracy"] > 0.83
    assert (
        space.run(
            dataset=None,
            private="census.csv",
            public="pool.csv",
            test="test.csv",
            label="income",
            **full,
        )
        == built_in
    )
    assert len(space.entries()) == 1


@pytest.mark.parametrize(("split", "scored"), [("hard", 500), ("validation", 400)])
def test_other_splits_take_the_pool_from_the_training_rows_and_share_one_ledger(
    space, monkeypatch, split, scored
):
    monkeypatch.setattr(official, "VALIDATION_ROWS", 400)
    mnist = source(space.folder / "data", split=split)
    public = mnist.load_public()
    private = mnist.load_private(public)
    held_out = public.test_x if split == "validation" else public.test_x[:0]
    np.testing.assert_array_equal(np.concatenate([public.pool, held_out, private.x]), space.x)

    assert space.report(split=split)["test_rows"] == scored
    assert [ledger.name for ledger in space.folder.glob("data/ledgers/[!.]*")] == ["mnist"]
    with pytest.raises(UserError, match="only 2,000 training rows"):
        source(space.folder / "data", split=split, stdnt_share=2000).load_public()
