"""Cold commands on the built-in glyphs, on a GPU and on the same machine's CPU."""

import sys

from commands import fresh_folder, luigi, values
from figures import Table

from models.devices.gpu import uses_gpu

COMMANDS = ("RunPATE", "RunPATE --teacher cnn", "RunDPSGD", "RunDPSGD --model cnn --steps 50", "RunFederated")


def measured(command: str, device: str) -> tuple[float, float]:
    with fresh_folder() as folder:
        return luigi(command, folder, f"--device={device}").seconds, values(folder, "accuracy")[0]


def main() -> None:
    if not uses_gpu("auto"):
        print("Skipped: torch finds no GPU that it can use.", file=sys.stderr)
        sys.exit(int("--check" in sys.argv))
    if "--check" in sys.argv:  # which asks only whether there is one
        return
    table = Table("gpu", "Command", "CPU", "GPU", "CPU over GPU", "Accuracy, CPU and GPU")
    for command in COMMANDS:
        (cpu, first), (gpu, second) = (measured(command, device) for device in ("cpu", "cuda"))
        table.add(
            f"`{command}`", f"{cpu:.0f} s", f"{gpu:.0f} s", f"{cpu / gpu:.1f}", f"{first:.1%}, {second:.1%}"
        )


if __name__ == "__main__":
    main()
