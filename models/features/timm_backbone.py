"""Backbones from the timm library."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import torch

from models.devices.torch_device import resized, resolve_device
from models.features import Featurizer, unit_rows
from models.features.hub import PREFIX, in_full_batches
from models.features.names import ModelName
from pipeline.errors import UserError, require_extra

BATCH_ROWS = 16
NO_FILES = {"pretrained": False, "checkpoint_path": None}  # whatever stored settings say


def pretrained(
    named: ModelName, config: dict[str, Any], enlarged: int
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Fetch a backbone, and return its settings and weights. `enlarged` limits the default image size."""
    place = "local-dir" if named.is_folder else "hf-hub"
    network = _timm().create_model(f"{place}:{named.model}", pretrained=True, num_classes=0)
    stated = network.pretrained_cfg
    native = stated["input_size"][-1]
    wanted_side = named.side or min(native, enlarged)
    side = native if stated.get("fixed_input_size") else wanted_side
    settings = {
        "architecture": config["architecture"],
        "arguments": {**config.get("model_args", {}), "num_classes": 0},
        "side": side,
        "resize": stated.get("interpolation", "bicubic"),
        "mean": list(stated["mean"]),
        "std": list(stated["std"]),
    }
    return settings, {PREFIX + key: tensor.numpy() for key, tensor in network.state_dict().items()}


def embedder(featurizer: Featurizer) -> Callable[[np.ndarray], np.ndarray]:
    """Load the network, and return a function from 8-bit images to embeddings of length 1."""
    settings = featurizer.settings
    device = resolve_device(featurizer.device)
    timm = _timm()
    if not timm.is_model(settings["architecture"]) or ":" in settings["architecture"]:
        raise UserError(f"This version of timm has no {settings['architecture']!r}. Upgrade it.")
    network = timm.create_model(settings["architecture"], **settings["arguments"] | NO_FILES)
    weights = {
        key.removeprefix(PREFIX): value for key, value in featurizer.tensors.items() if key.startswith(PREFIX)
    }
    network.load_state_dict({key: torch.tensor(value) for key, value in weights.items()})
    # In eval mode, batch normalisation shares nothing between rows.
    network.to(device).eval()

    @torch.inference_mode()
    def embed(images: np.ndarray) -> np.ndarray:
        return unit_rows(network(resized(images, settings, device)).cpu().numpy())

    return lambda images: in_full_batches(embed, images, featurizer.batch_rows(BATCH_ROWS))


def _timm() -> ModuleType:
    return require_extra("A pretrained backbone", "timm", "backbones")
