"""Embedding texts with a pretrained sentence encoder. Each text's embedding depends on that text alone."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from models.features import Featurizer, hub, unit_rows
from models.features.names import ModelName
from pipeline.errors import UserError
from pipeline.reading.encodings import Encoding

BATCH_TOKENS = 512
MAX_TOKENS = 512
# Multiples of 4, each about 12% longer than the last.
PADDED_LENGTHS = np.unique(np.ceil(1.12 ** np.arange(16, 60) / 4).astype(int) * 4)


def pretrained(name: str, encoding: Encoding) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Fetch a sentence encoder, and return its settings, then its weights and tokenizer."""
    named = ModelName.parse(name)
    with hub.fetching(named):
        network, tensors = hub.stored_network(named, "input_ids")
        tokenizer = hub.transformers(named).AutoTokenizer.from_pretrained(
            named.model, trust_remote_code=False
        )
        stated = hub.settings_file(named, "sentence_bert_config.json")
        by_first = _pools_by_first(named, network["config"])
        vocabulary = np.frombuffer(tokenizer.backend_tokenizer.to_str().encode(), np.uint8)
    # Room for one padding token, and for models that count positions from 2.
    positions = network["config"].get("max_position_embeddings", 2 * MAX_TOKENS) - 3
    settings = {
        **network,
        "tokens": min(stated.get("max_seq_length") or tokenizer.model_max_length, MAX_TOKENS, positions),
        "padding": tokenizer.pad_token_id or 0,
        "by_first": by_first,
        "lower_case": stated.get("do_lower_case", False),
    }
    return settings, tensors | {"tokenizer": vocabulary}


def _pools_by_first(named: ModelName, config: dict[str, Any]) -> bool:
    """Whether the model pools by its first (CLS) token, and not by the mean token.

    Whatever else sentence-transformers would do with this model is refused.
    """
    modules = {
        each["type"].rpartition(".")[2]: each["path"] for each in hub.settings_file(named, "modules.json")
    }
    pooling = hub.settings_file(named, f"{modules.get('Pooling', '1_Pooling')}/config.json")
    if "Pooling" in modules and not pooling:
        raise UserError(f"--text-model {named.model} lacks its pooling file. Download it again.")
    by_switches = [
        name.removeprefix("pooling_mode_") for name, on in pooling.items() if on is True and "mode_" in name
    ]
    is_decoder = any(name.endswith("ForCausalLM") for name in config.get("architectures") or ())
    usual_mode = "lasttoken" if is_decoder else "mean"
    modes = np.ravel(pooling.get("pooling_mode") or by_switches or usual_mode)
    library = hub.settings_file(named, "config_sentence_transformers.json")
    unsupported = [f"a {name} module" for name in modules.keys() - {"Transformer", "Pooling", "Normalize"}]
    if "+".join(modes) not in ("mean", "mean_tokens", "cls", "cls_token"):
        unsupported.append(f"{' and '.join(modes)} pooling")
    prompts = library.get("prompts") or {}
    if prompts.get(library.get("default_prompt_name")):
        unsupported.append("a default prompt")
    if unsupported:
        raise UserError(
            f"--text-model {named.model} uses {unsupported[0]}, which is not supported. Choose one that is a "
            "transformer with mean or CLS pooling."
        )
    return bool(modes[0].startswith("cls"))


def embedder(featurizer: Featurizer) -> Callable[[Sequence[str]], np.ndarray]:
    """Load the encoder, and return a function from texts to embeddings of length 1."""
    settings = featurizer.settings
    named = ModelName.parse(featurizer.name)
    hidden = hub.running(named, settings["config"], featurizer.tensors, featurizer.device)[1]

    import torch
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_str(featurizer.tensors["tokenizer"].tobytes().decode())
    tokenizer.no_padding()
    tokenizer.enable_truncation(settings["tokens"])

    def embed_batch(padded: np.ndarray) -> np.ndarray:
        ids = torch.from_numpy(padded)
        mask = ids >= 0
        state = hidden(input_ids=ids.where(mask, settings["padding"]), attention_mask=mask.long())
        if settings["by_first"]:
            return unit_rows(state[:, 0].numpy())
        return unit_rows((state * mask[..., None]).sum(dim=1).numpy())

    def embed(texts: Sequence[str]) -> np.ndarray:
        if settings.get("lower_case"):
            texts = [text.lower() for text in texts]
        tokens = [tokenizer.encode(text).ids or [settings["padding"]] for text in texts]
        # A text's own length sets its batch's shape. It always gets some padding, since a batch with none
        # takes another path.
        lengths = PADDED_LENGTHS[np.searchsorted(PADDED_LENGTHS, list(map(len, tokens)), "right")]
        lengths = lengths.clip(max=settings["tokens"] + 1)
        parts = []
        for length in np.unique(lengths):
            rows = np.flatnonzero(lengths == length)
            padded = np.array([tokens[row] + [-1] * (length - len(tokens[row])) for row in rows])
            batch_rows = featurizer.batch_rows(BATCH_TOKENS // length)
            parts.append(hub.in_full_batches(embed_batch, padded, batch_rows))
        original_order = np.argsort(np.argsort(lengths, kind="stable"))
        return np.concatenate(parts)[original_order]

    return embed
