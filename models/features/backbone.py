"""Features of images from a pretrained timm or transformers network. Its weights go in the release."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from models.features import Featurizer, hub, unit_rows
from models.features.names import ModelName
from pipeline.reading.encodings import Encoding

BATCH_ROWS = 16
ENLARGEMENT = 4  # small images are enlarged only this much, which is far quicker than to the native size
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


def pretrained(name: str, encoding: Encoding) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    named, enlarged = ModelName.parse(name), max(64, ENLARGEMENT * max(encoding.shape[:2]))
    with hub.fetching(named):
        if "architecture" in (stated := hub.settings_file(named, "config.json")):
            from models.features import timm_backbone

            return timm_backbone.pretrained(named, stated, enlarged)
        config, tensors = hub.stored_network(named, "pixel_values")
        scaling = IMAGENET | hub.settings_file(named, "preprocessor_config.json")
    patch = int(np.max(config.get("patch_size") or 1))
    side = max(1, round((named.side or min(224, enlarged)) / patch)) * patch
    return {
        "config": config,
        "side": side,
        "mean": scaling["image_mean"],
        "std": scaling["image_std"],
    }, tensors


def fit(name: str, pool: np.ndarray, encoding: Encoding) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    return {}, {}


def transformer(featurizer: Featurizer) -> Callable[[np.ndarray], np.ndarray]:
    return featurizer.embedded


def embedder(featurizer: Featurizer) -> Callable[[np.ndarray], np.ndarray]:
    import torch

    from models.devices.torch_device import as_input

    settings = featurizer.settings
    if "architecture" in settings:
        from models.features import timm_backbone

        return timm_backbone.embedder(featurizer)
    named = ModelName.parse(featurizer.name)
    network, hidden = hub.running(named, settings["config"], featurizer.tensors, featurizer.device)
    mean, std = (torch.tensor(settings[name]).reshape(-1, 1, 1) for name in ("mean", "std"))
    any_size = {"interpolate_pos_encoding": True}
    options = any_size if any_size.keys() <= inspect.signature(network.forward).parameters.keys() else {}
    has_class_token = any(name.endswith("cls_token") for name in featurizer.tensors)

    def embed(images: np.ndarray) -> np.ndarray:
        batch = as_input(images, torch.device("cpu"))
        batch = torch.nn.functional.interpolate(batch, settings["side"], mode="bicubic", antialias=True)
        state = hidden(pixel_values=(batch.clamp(0, 1) - mean) / std, **options)
        pooled = (
            state.mean(dim=(2, 3))
            if state.ndim == 4
            else state[:, 0]
            if has_class_token
            else state.mean(dim=1)
        )
        return unit_rows(pooled.numpy())

    return lambda images: hub.in_full_batches(embed, images, featurizer.batch_rows(BATCH_ROWS))
