"""The data sets by name, and opening one or the user's own files."""

from pipeline.datasets.built_in.adult import Adult
from pipeline.datasets.built_in.glyphs import Glyphs
from pipeline.datasets.built_in.mnist import FashionMnist, Mnist
from pipeline.datasets.built_in.svhn_cifar import Cifar10, Svhn
from pipeline.datasets.own_files import Files
from pipeline.datasets.settings import DataSettings
from pipeline.datasets.source import Source

DATASETS: dict[str, type[Source]] = {
    "glyphs": Glyphs,
    "mnist": Mnist,
    "fashion-mnist": FashionMnist,
    "svhn": Svhn,
    "cifar10": Cifar10,
    "adult": Adult,
}


def open_source(settings: DataSettings) -> Source:
    """Return the user's files if any are given, and otherwise the named data set or glyphs."""
    if settings.files:
        return Files(settings, settings.files)
    return DATASETS[settings.dataset or "glyphs"](settings)
