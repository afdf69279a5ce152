"""Features from a pretrained timm network, whose weights travel with the release."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from models.devices.torch_device import as_input, resolve_device
from models.features import Featurizer, in_chunks, unit_rows
from pipeline.errors import UserError, require_extra
from pipeline.reading.encodings import Encoding
from pipeline.storage.files import read_json

CHUNK_ROWS = 32
ENLARGEMENT = 4  # small images are enlarged only this much, which is far quicker than to the native size
PREFIX = "backbone."


def fit(name: str, pool: np.ndarray, encoding: Encoding) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    timm = _timm()
    import huggingface_hub

    is_folder = Path(name).is_dir()
    try:
        file = (
            Path(name, "config.json") if is_folder else huggingface_hub.hf_hub_download(name, "config.json")
        )
        config = read_json(Path(file))
        if "architecture" not in config:
            raise ValueError("it is not a timm model")
        network = timm.create_model(
            f"{'local-dir' if is_folder else 'hf-hub'}:{name}", pretrained=True, num_classes=0
        )
    except Exception as error:  # the hub's client raises its own network library's errors
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise UserError(
            f"Could not load --features {name}: {cause}\nGive a timm model on the Hugging Face hub, such as "
            "timm/resnet18.a1_in1k, or a folder with its config.json and model.safetensors."
        ) from error
    stated = network.pretrained_cfg
    native = stated["input_size"][-1]
    enlarged = max(64, ENLARGEMENT * max(encoding.shape[:2]))
    side = native if stated.get("fixed_input_size") else min(native, enlarged)
    settings = {
        "architecture": config["architecture"],
        "arguments": {**config.get("model_args", {}), "num_classes": 0},
        "side": side,
        "mean": list(stated["mean"]),
        "std": list(stated["std"]),
    }
    return settings, {PREFIX + key: tensor.numpy() for key, tensor in network.state_dict().items()}


def transformer(featurizer: Featurizer) -> Callable[[np.ndarray], np.ndarray]:
    settings, device, timm = featurizer.settings, resolve_device(featurizer.device), _timm()
    if not timm.is_model(settings["architecture"]) or ":" in settings["architecture"]:
        raise UserError(f"This version of timm has no {settings['architecture']!r}. Upgrade it.")
    network = timm.create_model(settings["architecture"], **settings["arguments"])
    weights = {
        key.removeprefix(PREFIX): value for key, value in featurizer.tensors.items() if key.startswith(PREFIX)
    }
    network.load_state_dict({key: torch.tensor(value) for key, value in weights.items()})
    # In eval mode, batch normalisation shares nothing between rows.
    network.to(device).eval()
    mean, std = (torch.tensor(settings[name], device=device)[:, None, None] for name in ("mean", "std"))

    @torch.inference_mode()
    def embed(images: np.ndarray) -> np.ndarray:
        batch = torch.nn.functional.interpolate(as_input(images, device), settings["side"], mode="bilinear")
        return unit_rows(network((batch - mean) / std).cpu().numpy())

    return lambda images: in_chunks(embed, images, CHUNK_ROWS)


def _timm() -> Any:
    return require_extra("A pretrained backbone", "timm", "backbones")
