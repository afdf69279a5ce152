"""The PATE papers' experiments, with their own parameters."""

import statistics
import sys
from pathlib import Path

from commands import HERE, fresh_folder, luigi, measure, median_and_worst, values
from figures import Table

MNIST_2018 = "--threshold 200 --sigma1 150 --sigma2 40 --queries 640 --select first"
ADULT_2018 = "--threshold 300 --sigma1 200 --sigma2 40 --queries 1500 --select first"
AUTHORS_VOTES = "mnist_250_teachers.npy"  # in --data-dir
EXAMPLE_DRAWS = 3  # each takes minutes
# Papernot et al. 2017 (arXiv:1610.05755) and 2018 (arXiv:1802.08908): accuracy, and data-dependent epsilon.
PUBLISHED = {"MNIST, 2017": ("98.0%", 2.04), "MNIST, 2018": ("98.5%", 1.97), "Adult, 2018": ("83.7%", 1.90)}
EXPERIMENTS = (
    ("MNIST, 2017", "", "--dataset mnist --aggregator lnmax --lap-scale 20 --queries 100 --select first"),
    ("MNIST, 2018", "", f"--dataset mnist {MNIST_2018}"),
    ("MNIST, 2018", ", the authors' votes", f"--dataset mnist {MNIST_2018} --counts-file {AUTHORS_VOTES}"),
    ("MNIST, 2018", ", their votes at epsilon 1", f"--dataset mnist --counts-file {AUTHORS_VOTES}"),
    ("Adult, 2018", "", f"--dataset adult {ADULT_2018} --teacher random-forest --student random-forest"),
)


def add_results(table: Table, paper: str, variant: str, folder: Path) -> None:
    accuracy, epsilon = PUBLISHED[paper]
    answers = statistics.median(values(folder, "queries_answered"))
    dependent = values(folder, "data_dependent_epsilon", "private/analysis/*/analysis.json")
    epsilons = (f"{each:.2f}" for each in (statistics.median(dependent), max(values(folder, "epsilon"))))
    accuracies = median_and_worst(values(folder, "accuracy"))
    table.add(paper + variant, accuracy, f"{epsilon:.2f}", f"{answers:.0f}", *accuracies, *epsilons)


def main(data_dir: Path, draws: int) -> None:
    published = "Published accuracy", "Published ε"
    ours = "Answers", "Median", "Worst draw", "Data-dependent ε", "Worst-case ε"
    table = Table("papers", "Experiment", *published, *ours)
    for paper, variant, flags in EXPERIMENTS:
        if AUTHORS_VOTES in flags and not (data_dir / AUTHORS_VOTES).is_file():
            print(f"Skipped: there is no {data_dir / AUTHORS_VOTES}.", file=sys.stderr)
            continue
        with fresh_folder() as folder:
            (folder / AUTHORS_VOTES).symlink_to(data_dir / AUTHORS_VOTES)
            for draw in range(draws):
                luigi(f"RunPATE {flags} --draw {draw}", folder, "--data-dir", data_dir)
            add_results(table, paper, variant, folder)
    with fresh_folder() as folder:
        example = [sys.executable, HERE.parent / "examples/paper_mnist.py", "--data-dir", data_dir]
        for draw in range(min(draws, EXAMPLE_DRAWS)):
            measure([*example, "--draw", draw], folder)
        add_results(table, "MNIST, 2018", ", CNNs on pixels", folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
