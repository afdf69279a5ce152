"""Embedding texts with a pretrained sentence encoder. Each text's embedding depends on that text alone."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from models.features import Featurizer, hub, unit_rows
from models.features.names import ModelName
from pipeline.reading.encodings import Encoding

BATCH_TOKENS, MAX_TOKENS = 512, 512
PADDED_LENGTHS = np.unique(np.ceil(1.12 ** np.arange(16, 60) / 4).astype(int) * 4)


def pretrained(name: str, encoding: Encoding) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    named = ModelName.parse(name)
    with hub.fetching(named):
        config, tensors = hub.stored_network(named, "input_ids")
        tokenizer = hub.transformers(named).AutoTokenizer.from_pretrained(
            named.model, trust_remote_code=False
        )
        stated = hub.settings_file(named, "sentence_bert_config.json").get("max_seq_length") or MAX_TOKENS
        by_first = hub.settings_file(named, "1_Pooling/config.json").get("pooling_mode_cls_token", False)
        vocabulary = np.frombuffer(tokenizer.backend_tokenizer.to_str().encode(), np.uint8)
    # Room for one padding token, and for models that count positions from 2.
    longest = min(stated, MAX_TOKENS, config.get("max_position_embeddings", 2 * MAX_TOKENS) - 3)
    settings = {
        "config": config,
        "tokens": longest,
        "padding": tokenizer.pad_token_id or 0,
        "by_first": by_first,
    }
    return settings, tensors | {"tokenizer": vocabulary}


def embedder(featurizer: Featurizer) -> Callable[[Sequence[str]], np.ndarray]:
    settings, named = featurizer.settings, ModelName.parse(featurizer.name)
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
        return unit_rows(
            (state[:, 0] if settings["by_first"] else (state * mask[..., None]).sum(dim=1)).numpy()
        )

    def embed(texts: Sequence[str]) -> np.ndarray:
        tokens = [tokenizer.encode(text).ids or [settings["padding"]] for text in texts]
        # A text's own length sets its batch's shape. It always gets some padding, since a batch with none
        # takes another path.
        lengths = PADDED_LENGTHS[np.searchsorted(PADDED_LENGTHS, list(map(len, tokens)), "right")]
        lengths, parts = lengths.clip(max=settings["tokens"] + 1), []
        for length in np.unique(lengths):
            rows = np.flatnonzero(lengths == length)
            padded = np.array([tokens[row] + [-1] * (length - len(tokens[row])) for row in rows])
            parts.append(
                hub.in_full_batches(embed_batch, padded, featurizer.batch_rows(BATCH_TOKENS // length))
            )
        return np.concatenate(parts)[np.argsort(np.argsort(lengths, kind="stable"))]

    return embed
