"""Export: a release of a table or of vectors as one ONNX model, with its preprocessing inside."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from models.release.model import read_release
from pipeline.errors import UserError, require_extra
from pipeline.storage.files import read_json

if TYPE_CHECKING:
    import onnx

LISTED_INPUTS = 60
STATED = ("method", "epsilon", "delta", "unit")
OTHER_DATA = "Export takes models of tables and vectors, and this one is of {}. Apply it with Predict."
OWN_CODE = "Export cannot convert a model from its author's own file. Apply it with Predict --trust-code."


def onnx_model(folder: Path) -> "onnx.ModelProto":
    """Convert the release in `folder`. Its classes and its guarantee go in the model's metadata."""
    require_extra("Export", "onnx", "export")
    from models.onnx.features import features_of
    from models.onnx.graph import Graph
    from models.onnx.models import outputs_of

    release = read_release(folder, trust_code=False, device="cpu", if_own=OWN_CODE)
    encoding = release.featurizer.encoding
    if encoding.kind == "images" or encoding.texts:
        raise UserError(OTHER_DATA.format("text" if encoding.texts else "images"))
    graph = Graph(release.outcome.predictions.onnx_name)
    features, unreadable = features_of(graph, release)
    outputs = release.outcome.predictions.onnx_output(graph, outputs_of(graph, release.fitted, features))
    for rows in unreadable:
        outputs = graph.Where(rows, float("nan"), outputs)
    report = read_json(folder / "report.json") if (folder / "report.json").is_file() else {}
    stated = {"classes": release.outcome.classes, **{key: report.get(key) for key in STATED}}
    metadata = {key: json.dumps(value, ensure_ascii=False) for key, value in stated.items()}
    return graph.model(outputs, release.outcome.predictions.onnx_width, metadata)


def described_inputs(model: "onnx.ModelProto") -> list[list[str]]:
    """Return a table of the model's inputs: the headers, then a line for each."""
    from onnx import TensorProto

    inputs = model.graph.input
    lines = [
        [each.name, TensorProto.DataType.Name(each.type.tensor_type.elem_type).lower(), each.doc_string]
        for each in inputs[:LISTED_INPUTS]
    ]
    if len(inputs) > len(lines):
        lines.append([f"and {len(inputs) - len(lines):,} more", "", ""])
    return [["Name", "Type", "Holds"], *lines]
