"""Where the private rows, the public pool and the scored rows come from."""

from pipeline.datasets.adult import Adult
from pipeline.datasets.base import PrivateData, PublicData, Source
from pipeline.datasets.colour import Cifar10, Svhn
from pipeline.datasets.glyphs import Glyphs
from pipeline.datasets.idx import FashionMnist, Mnist
from pipeline.datasets.own_files import Files
from pipeline.datasets.settings import DataSettings, OwnFiles
from pipeline.errors import check_choice

DATASETS: dict[str, type[Source]] = {
    "glyphs": Glyphs,
    "mnist": Mnist,
    "fashion-mnist": FashionMnist,
    "svhn": Svhn,
    "cifar10": Cifar10,
    "adult": Adult,
}

__all__ = ["DATASETS", "DataSettings", "OwnFiles", "PrivateData", "PublicData", "Source", "open_source"]


def open_source(settings: DataSettings) -> Source:
    if settings.files:
        return Files(settings, settings.files)
    check_choice("--dataset", settings.dataset or "glyphs", DATASETS)
    return DATASETS[settings.dataset or "glyphs"](settings)
