"""What `--features` and `--text-model` name: a built-in formula, or a pretrained model."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pipeline.errors import UserError
from pipeline.reading.encodings import Kind
from pipeline.storage.digests import digest_file, digest_json

# Each module has `fit(name, pool, encoding)`, giving settings and tensors, and `transformer(featurizer)`.
# One for tables also has `meanings(featurizer)`, and a pretrained one `pretrained` and `embedder`.
IMAGE_FEATURES = dict.fromkeys(("strokes", "gradients", "gradients-colour", "none"), "models.features.fixed")
TABLE_FEATURES = {
    "ramps": "models.features.ramps",
    **dict.fromkeys(("standard", "none"), "models.features.tabular"),
}
FEATURES = {**IMAGE_FEATURES, **TABLE_FEATURES}
BACKBONE = "models.features.backbone"
TEXT = "models.features.text"
TFIDF = "tfidf"
USUAL_TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
HUB_NAME = re.compile(r"[\w.-]+/[\w.-]+")
IDENTITY = re.compile(r"backbone-[0-9a-f]{32}")  # of a folder's model, which a study brings with it
MODEL_FILES = ("config.json", "model.safetensors")
TEXT_FILES = ("tokenizer.json", "vocab.txt", "sentence_bert_config.json", "1_Pooling/config.json")


@dataclass(frozen=True)
class ModelName:
    """The name of a pretrained model.

    It is spelt `text:model` for a sentence encoder, and `model@side` for images of a stated size.
    """

    model: str
    is_text: bool = False
    side: int | None = None

    @classmethod
    def parse(cls, name: str) -> Self:
        side = None
        if re.search(r"@\d+$", name):
            name, _, digits = name.rpartition("@")
            side = int(digits)
        return cls(name.removeprefix("text:"), name.startswith("text:"), side)

    def __str__(self) -> str:
        prefix = "text:" if self.is_text else ""
        suffix = f"@{self.side}" if self.side else ""
        return prefix + self.model + suffix

    @property
    def flag(self) -> str:
        return "--text-model" if self.is_text else "--features"

    @property
    def is_folder(self) -> bool:
        return self.model != TFIDF and Path(self.model).is_dir()


def is_pretrained(name: str) -> bool:
    return name not in FEATURES and ModelName.parse(name).model != TFIDF


def features_module(name: str, kind: Kind) -> str:
    """Return the module that computes these features, and refuse a name that does not suit the data."""
    offered = IMAGE_FEATURES if kind == "images" else TABLE_FEATURES
    named = ModelName.parse(name)
    if name in offered:
        return offered[name]
    is_model = named.is_folder or HUB_NAME.fullmatch(named.model) or IDENTITY.fullmatch(named.model)
    if named.is_text:
        if is_model or named.model == TFIDF:
            return TEXT
        raise UserError(
            f"--text-model must be tfidf, a folder, or a hub name such as {USUAL_TEXT_MODEL}; "
            f"not {named.model!r}."
        )
    if kind == "images" and name not in FEATURES and is_model:
        return BACKBONE
    backbone = ""
    if kind == "images":
        backbone = ", a timm or transformers model on the Hugging Face hub, or its folder"
    raise UserError(
        f"For {kind} data, --features must be one of {', '.join(offered)}{backbone}; not {named.model!r}."
    )


def features_identity(name: str) -> str:
    """Return what keys and releases call these features. A folder goes by its content, never by its path."""
    named = ModelName.parse(name)
    if name in FEATURES or not named.is_folder:
        return name
    folder = Path(named.model)
    if not all((folder / file).is_file() for file in MODEL_FILES):
        raise UserError(
            f"{named.flag} {folder} must hold {' and '.join(MODEL_FILES)}, as a model on the hub does."
        )
    files = (folder / file for file in (*MODEL_FILES, *TEXT_FILES, "preprocessor_config.json"))
    digest = digest_json([digest_file(file) for file in files if file.is_file()])[:32]
    return str(ModelName(f"backbone-{digest}", named.is_text, named.side))
