"""What every group builds on."""

from models.settings import check_device
from tasks.parameters import choice, path


class Flags:
    def check_flags(self) -> None:
        """Refuse impossible values before any work starts. Each group extends it."""

    def keeps_former_defaults(self) -> bool:
        return False

    def is_former_command(self) -> bool:
        """Whether ledger format 1 paid for it."""
        return False


class ArtifactFlags(Flags):
    artifacts_dir = path("artifacts", "Folder for every stage's output")


class DeviceFlags(Flags):
    device = choice("auto", "Where torch runs: auto, cpu, mps, cuda or cuda:N")

    def check_flags(self) -> None:
        super().check_flags()
        check_device(self.device)
