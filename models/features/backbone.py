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
USUAL_SIDE = 224
MIN_SIDE = 64
SAME_EMBEDDING = 0.999  # the cosine above which two embeddings count as the same
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


def pretrained(name: str, encoding: Encoding) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Fetch a backbone, choose a size of image that it can take, and return its settings and weights."""
    named = ModelName.parse(name)
    enlarged = max(MIN_SIDE, ENLARGEMENT * max(encoding.shape[:2]))
    with hub.fetching(named):
        stated = hub.settings_file(named, "config.json")
        if "architecture" in stated:
            from models.features import timm_backbone

            return timm_backbone.pretrained(named, stated, enlarged)
        network, tensors = hub.stored_network(named, "pixel_values")
        scaling = IMAGENET
        if hub.settings_file(named, "preprocessor_config.json"):  # its class has defaults that the file omits
            processors = hub.transformers(named).AutoImageProcessor
            scaling = scaling | processors.from_pretrained(named.model, trust_remote_code=False).to_dict()
    config = network["config"]
    if "mask_ratio" in config:
        config["mask_ratio"] = 0.0  # ViT-MAE hides patches at random
    patch = int(np.max(config.get("patch_size") or 1))
    native = int(np.max(config.get("image_size") or USUAL_SIDE))
    wanted_side = named.side or min(USUAL_SIDE, enlarged)
    side = max(1, round(wanted_side / patch)) * patch
    is_scaled = scaling.get("do_normalize", True)
    settings = {
        **network,
        "mean": scaling["image_mean"] if is_scaled else [0.0],
        "std": scaling["image_std"] if is_scaled else [1.0],
        "resize": "bilinear" if scaling.get("resample") == BILINEAR else "bicubic",
    }
    # Some networks, such as Swin, take only certain sizes.
    candidates = [side] if named.side else [side, native]
    for candidate in candidates:
        sized = settings | {"side": candidate}
        fault = _fault(Featurizer(name, encoding, sized, tensors, "cpu"))
        if not fault:
            return sized, tensors
    raise UserError(f"--features {named.model} {fault}. Give --image-size {native}, or choose another model.")


def _fault(featurizer: Featurizer) -> str | None:
    """Embed one random image twice, and say what is wrong with the network, if anything."""
    image = np.random.default_rng(0).integers(256, size=(1, *featurizer.encoding.shape), dtype=np.uint8)
    embed = embedder(dataclasses.replace(featurizer, is_trusted=False))
    try:
        first, second = embed(np.concatenate([image, image]))
    except (RuntimeError, ValueError):
        return f"cannot take images of {featurizer.settings['side']} pixels"
    return None if first @ second > SAME_EMBEDDING else "gives one image different embeddings"


def fit(name: str, pool: np.ndarray, encoding: Encoding) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Fit nothing, since a backbone learns nothing from the pool."""
    return {}, {}


def transformer(featurizer: Featurizer) -> Callable[[np.ndarray], np.ndarray]:
    return featurizer.embedded


def embedder(featurizer: Featurizer) -> Callable[[np.ndarray], np.ndarray]:
    """Load the network, and return a function from 8-bit images to embeddings of length 1."""
    import torch

    from models.devices.torch_device import resized

    settings = featurizer.settings
    if "architecture" in settings:
        from models.features import timm_backbone

        return timm_backbone.embedder(featurizer)
    named = ModelName.parse(featurizer.name)
    network, hidden = hub.running(named, settings["config"], featurizer.tensors, featurizer.device)
    options = {}
    if "interpolate_pos_encoding" in inspect.signature(network.forward).parameters:
        options["interpolate_pos_encoding"] = True  # so that it takes images of any size
    has_class_token = any(name.endswith("cls_token") for name in featurizer.tensors)

    def embed(images: np.ndarray) -> np.ndarray:
        state = hidden(pixel_values=resized(images, settings, torch.device("cpu")), **options)
        if state.ndim == 4:  # a convolutional network's images x channels x height x width
            pooled = state.mean(dim=(2, 3))
        elif has_class_token:
            pooled = state[:, 0]
        else:
            pooled = state.mean(dim=1)
        return unit_rows(pooled.numpy())

    return lambda images: hub.in_full_batches(embed, images, featurizer.batch_rows(BATCH_ROWS))
