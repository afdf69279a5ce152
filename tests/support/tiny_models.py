"""Transformers models with random weights, small enough to make in a test, and texts for them."""

import json

import numpy as np
import pandas as pd
import pytest

WORDS = ["cough", "fever", "rash", "fall", "cut", "bruise", "the", "a", "has", "and", "since", "today"]
SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}


def notes(first, count):
    """The note tells an illness from an injury, and so does nothing else."""
    rng = np.random.default_rng(first)
    is_ill = rng.random(count) < 0.5
    signs, filling = np.reshape(WORDS[:6], (2, 3)), WORDS[6:]
    texts = [
        " ".join([*rng.choice(filling, rng.integers(3, 8)), *rng.choice(signs[int(not ill)], 3)])
        for ill in is_ill
    ]
    return pd.DataFrame(
        {"note": texts, "age": rng.integers(20, 90, count), "diagnosis": np.where(is_ill, "ill", "hurt")}
    )


def _library():
    transformers = pytest.importorskip("transformers", reason="needs the [text] extra")
    pytest.importorskip("torch").manual_seed(0)
    return transformers


def sentence_encoder(folder, longest=24):
    transformers = _library()
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    transformers.BertModel(transformers.BertConfig(vocab_size=len(vocabulary), **SIZES)).save_pretrained(
        folder
    )
    (folder / "vocab.txt").write_text("\n".join(vocabulary))
    transformers.BertTokenizerFast.from_pretrained(folder).save_pretrained(folder)
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": longest}))
    return folder


def image_encoder(folder):
    transformers = _library()
    config = transformers.Dinov2Config(image_size=16, patch_size=4, **SIZES)
    transformers.Dinov2Model(config).save_pretrained(folder)
    return folder
