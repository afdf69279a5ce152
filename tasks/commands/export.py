"""Export: a release as an ONNX file."""

from pathlib import Path

from models.onnx import described_inputs, onnx_model
from models.release.model import edited_files_warning
from pipeline.errors import UserError
from pipeline.spec.declaring import path
from pipeline.storage.files import save_whole
from tasks.runtime.task import Command
from tasks.terminal import say, say_columns


class Export(Command):
    """Write a release of a table or of vectors as an ONNX file, with its preprocessing. It spends nothing."""

    release = path(None, "A folder from artifacts/release/, or a copy of one")
    out = path("model.onnx", "ONNX file to write")

    def check_flags(self) -> None:
        super().check_flags()
        if self.release is None:
            raise UserError("Export needs --release, a folder from artifacts/release/.")
        if Path(self.out).resolve().is_relative_to(Path(self.release).resolve()):
            raise UserError(
                f"--out {self.out} is inside the release, which must stay as it is. Choose another."
            )

    def run(self) -> None:
        folder = Path(str(self.release))
        model = onnx_model(folder)
        save_whole(Path(self.out), model.SerializeToString())
        stated = {each.key: each.value for each in model.metadata_props}
        say_columns("Inputs, each of shape [N, 1]", described_inputs(model))
        order = f", in the order {stated['classes']}" if stated["classes"] != "[]" else ""
        say(f"\nWrote {self.out}. Its output is {model.graph.output[0].name}{order}.")
        if warning := edited_files_warning(folder):
            say(f"Warning: {warning}")
        if stated["epsilon"] == "null":
            say("Warning: this model has NO privacy guarantee. Do not publish it.")
