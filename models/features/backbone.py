"""Features of images from a pretrained timm or transformers network. Its weights go in the release."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from models.features import Featurizer, hub, unit_rows
from models.features.names import ModelName
from pipeline.errors import UserError
from pipeline.reading.encodings import Encoding

BATCH_ROWS = 16
ENLARGEMENT = 4  # small images are enlarged only this much, which is far quicker than to the native size
BILINEAR = 2  # as Pillow numbers it
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


def pretrained(name: str, encoding: Encoding) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    named, enlarged = ModelName.parse(name), max(64, ENLARGEMENT * max(encoding.shape[:2]))
    with hub.fetching(named):
        if "architecture" in (stated := hub.settings_file(named, "config.json")):
            from models.features import timm_backbone

            return timm_backbone.pretrained(named, stated, enlarged)
        network, tensors = hub.stored_network(named, "pixel_values")
        scaling = IMAGENET
        if hub.settings_file(named, "preprocessor_config.json"):  # its class has defaults that the file omits
            processors = hub.transformers(named).AutoImageProcessor
            scaling = scaling | processors.from_pretrained(named.model, trust_remote_code=False).to_dict()
    config, is_scaled = network["config"], scaling.get("do_normalize", True)
    config |= {"mask_ratio": 0.0} if "mask_ratio" in config else {}  # ViT-MAE hides patches at random
    patch, native = (
        int(np.max(config.get(name) or usual)) for name, usual in (("patch_size", 1), ("image_size", 224))
    )
    side = max(1, round((named.side or min(224, enlarged)) / patch)) * patch
    settings = {
        **network,
        "mean": scaling["image_mean"] if is_scaled else [0.0],
        "std": scaling["image_std"] if is_scaled else [1.0],
        "resize": "bilinear" if scaling.get("resample") == BILINEAR else "bicubic",
    }
    # Some networks, such as Swin, take only certain sizes.
    for each in (side,) if named.side else (side, native):
        if not (fault := _fault(Featurizer(name, encoding, settings | {"side": each}, tensors, "cpu"))):
            return settings | {"side": each}, tensors
    raise UserError(f"--features {named.model} {fault}. Give --image-size {native}, or choose another model.")


def _fault(featurizer: Featurizer) -> str | None:
    """Found by embedding one made-up image twice."""
    image = np.random.default_rng(0).integers(256, size=(1, *featurizer.encoding.shape), dtype=np.uint8)
    embed = embedder(dataclasses.replace(featurizer, is_trusted=False))
    try:
        first, second = embed(np.concatenate([image, image]))
    except (RuntimeError, ValueError):
        return f"cannot take images of {featurizer.settings['side']} pixels"
    return None if first @ second > 0.999 else "gives one image different embeddings"


def fit(name: str, pool: np.ndarray, encoding: Encoding) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    return {}, {}


def transformer(featurizer: Featurizer) -> Callable[[np.ndarray], np.ndarray]:
    return featurizer.embedded


def embedder(featurizer: Featurizer) -> Callable[[np.ndarray], np.ndarray]:
    import torch

    from models.devices.torch_device import resized

    settings = featurizer.settings
    if "architecture" in settings:
        from models.features import timm_backbone

        return timm_backbone.embedder(featurizer)
    named = ModelName.parse(featurizer.name)
    network, hidden = hub.running(named, settings["config"], featurizer.tensors, featurizer.device)
    any_size = {"interpolate_pos_encoding": True}
    options = any_size if any_size.keys() <= inspect.signature(network.forward).parameters.keys() else {}
    has_class_token = any(name.endswith("cls_token") for name in featurizer.tensors)

    def embed(images: np.ndarray) -> np.ndarray:
        state = hidden(pixel_values=resized(images, settings, torch.device("cpu")), **options)
        pooled = (
            state.mean(dim=(2, 3))
            if state.ndim == 4
            else state[:, 0]
            if has_class_token
            else state.mean(dim=1)
        )
        return unit_rows(pooled.numpy())

    return lambda images: hub.in_full_batches(embed, images, featurizer.batch_rows(BATCH_ROWS))
