"""Pretrained transformers models: fetching one, storing it as plain data, and running it."""

import contextlib
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from models.features.names import ModelName
from pipeline.errors import UserError, require_extra
from pipeline.storage.files import read_tensors

if TYPE_CHECKING:
    import torch

PREFIX = "backbone."
UNUSED = "pooler."  # which some checkpoints lack, so that it would be random
# Settings that name a place, or that would fetch code or other weights.
UNSTORED = ("_", "auto_map", "transformers_version", "attn_impl", "experts_impl", "quantization", "backbone")


def transformers(named: ModelName) -> ModuleType:
    """Import the transformers library, and silence its logs and progress bars."""
    # Or, for a model with no safetensors file, it would ask the hub to open a public pull request.
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "true"
    library = require_extra(named.flag, "transformers", "text" if named.is_text else "backbones")
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    return library


@contextlib.contextmanager
def fetching(named: ModelName) -> Iterator[None]:
    """Turn any failure to download or load this model into a message for the user."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # the hub's client raises its own network library's errors
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        other = "--text-model tfidf, which needs no download" if named.is_text else "built-in features"
        raise UserError(
            f"Could not load {named.flag} {named.model}: {cause}\nGive a model on the Hugging Face hub, or a "
            f"folder with its config.json and model.safetensors, or use {other}."
        ) from error


def settings_file(named: ModelName, file: str) -> Any:
    """Return one of the model's JSON files, parsed.

    It is empty if the model has no such file, or if the cache has none and the hub cannot be reached.
    """
    if named.is_folder:
        path = Path(named.model, file)
        return json.loads(path.read_bytes()) if path.is_file() else {}
    hub = require_extra(named.flag, "huggingface_hub", "text" if named.is_text else "backbones")
    try:
        return json.loads(Path(hub.hf_hub_download(named.model, file)).read_bytes())
    except hub.errors.EntryNotFoundError:
        return {}


def stored_network(named: ModelName, main_input: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Fetch an encoder, and return its configuration and origin, then its weights.

    The weights have the names that a checkpoint gives them. `main_input` is the input that it must take.
    """
    library = transformers(named)
    network, loading = library.AutoModel.from_pretrained(
        named.model, use_safetensors=True, trust_remote_code=False, output_loading_info=True
    )
    if network.main_input_name != main_input or network.config.is_encoder_decoder:
        raise UserError(
            f"{named.flag} {named.model} is not an encoder of {'text' if named.is_text else 'images'}."
        )
    absent = sorted(key for key in loading["missing_keys"] if not key.startswith(UNUSED))
    if absent:
        raise UserError(
            f"{named.flag} {named.model} lacks {len(absent):,} of its network's weights, such as "
            f"{absent[0]}, which would be random.\nSave the encoder itself with save_pretrained, or choose "
            "another model."
        )
    config = _plain(json.loads(network.config.to_json_string(use_diff=False)))
    # Versions of transformers name a live network's weights differently, but all read what this writes.
    with tempfile.TemporaryDirectory() as folder:
        network.float().save_pretrained(folder, max_shard_size="1000GB")
        weights = read_tensors(Path(folder, "model.safetensors"))
        tensors = {PREFIX + key: value.copy() for key, value in weights.items() if not key.startswith(UNUSED)}
    origin = {"transformers": library.__version__, "commit": getattr(network.config, "_commit_hash", None)}
    return {"config": config, "origin": origin}, tensors


def running(
    named: ModelName, config: Mapping[str, Any], tensors: Mapping[str, np.ndarray], device_name: str
) -> "tuple[torch.nn.Module, Callable[..., torch.Tensor]]":
    """Load stored weights, and return the network and a function from a batch to its last hidden state.

    Give it batches of one shape only, or one row could change how the others are rounded.
    """
    import torch

    from models.devices.torch_device import resolve_device

    library = transformers(named)
    device = resolve_device(device_name)
    stated = library.AutoConfig.for_model(**_plain(config))
    weights = {
        _checkpoint_name(key.removeprefix(PREFIX), stated.model_type): torch.tensor(tensors[key])
        for key in tensors
        if key.startswith(PREFIX)
    }
    architecture = library.MODEL_MAPPING[type(stated)]
    network, loading = architecture.from_pretrained(
        None, config=stated, state_dict=weights, output_loading_info=True
    )
    if not all(key.startswith(UNUSED) for key in loading["missing_keys"]):
        raise UserError(
            f"This version of transformers cannot load the stored weights of {named.model}. Upgrade it."
        )
    dtype = torch.bfloat16 if device.type == "cpu" and has_quick_bfloat16() else torch.float32
    network.to(device, dtype).eval()

    @torch.inference_mode()
    def hidden(**inputs: torch.Tensor | bool) -> torch.Tensor:
        for name, value in inputs.items():
            if isinstance(value, torch.Tensor):
                inputs[name] = value.to(device, dtype if value.is_floating_point() else None)
        return network(**inputs).last_hidden_state.float().cpu()

    return network, hidden


def _checkpoint_name(key: str, model_type: str) -> str:
    """Return the name that a checkpoint gives a stored weight.

    Student format 3 stored the live network's names, which transformers 5 changed for these models.
    """
    is_dino = model_type.startswith("dinov2")
    if not (is_dino or model_type in ("vit", "vit_mae", "vit_msn", "deit", "beit", "ijepa", "swin")):
        return key
    inner = "self" if model_type == "swin" else "attention"
    renamed = {
        f"attention.{name[0]}_proj.": f"attention.{inner}.{name}." for name in ("query", "key", "value")
    }
    renamed |= {"attention.o_proj.": "attention.output.dense.", ".relative_position_bias.": f".{inner}."}
    if not is_dino:
        renamed |= {"mlp.fc1.": "intermediate.dense.", "mlp.fc2.": "output.dense."}
    for new, old in renamed.items():
        key = key.replace(new, old)
    return re.sub(r"^layers\.", "encoder.layer.", key)


def has_quick_bfloat16() -> bool:
    """Whether the processor has bfloat16 instructions, which make a network about twice as fast."""
    import torch

    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())


def in_full_batches(embed: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, size: int) -> np.ndarray:
    """Embed the rows in batches of exactly `size`. The last is filled up with repeats."""
    batches = (rows[start : start + size] for start in range(0, len(rows), size))
    return np.concatenate([embed(batch[np.arange(size) % len(batch)])[: len(batch)] for batch in batches])


def _plain(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return a configuration without its UNSTORED settings, at any depth."""
    kept = {key: value for key, value in config.items() if not key.startswith(UNSTORED)}
    return {key: _plain(value) if isinstance(value, dict) else value for key, value in kept.items()}
