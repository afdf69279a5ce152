"""Where the private rows, the public pool and the scored rows come from."""

from pipeline.datasets.base import DataSettings, PrivateData, PublicData, Source
from pipeline.datasets.glyphs import Glyphs
from pipeline.datasets.idx import FashionMnist, Mnist
from pipeline.errors import check_choice

DATASETS: dict[str, type[Source]] = {
    "glyphs": Glyphs,
    "mnist": Mnist,
    "fashion-mnist": FashionMnist,
}

__all__ = ["DATASETS", "DataSettings", "PrivateData", "PublicData", "Source", "open_source"]


def open_source(settings: DataSettings) -> Source:
    check_choice("--dataset", settings.dataset, DATASETS)
    return DATASETS[settings.dataset](settings)
