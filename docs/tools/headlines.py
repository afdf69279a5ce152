"""The README's two tables, which pick their figures from the benchmarks' own."""

from tables import Figures, cell, markdown

BUILT_IN = {"MNIST": "mnist", "Fashion-MNIST": "fashion-mnist", "Adult": "adult"}
RISKS = {"Hospital readmission": "readmission", "Death within three years": "flchain", "High income": "adult"}
RISK_METHODS = {"PATE": "`RunPATE`", "DP-SGD": "`RunDPSGD`", "DP-EBM": "DP-EBM", "No privacy": "No privacy"}


def accuracy(figures: Figures) -> str:
    rows = []
    for title, name in BUILT_IN.items():
        sharded = cell(figures["accuracy"], "Median", name, "paper", "`--epsilon 1`")
        nearest = "" if name == "adult" else cell(figures["nearest"], "Median", name, "1")
        rows.append([title, sharded, nearest, cell(figures["methods"], "Median", name, "DP-SGD")])
    questions = (
        cell(figures["kinds"], "Median", "banking77", f"`{task} --label category --text text`")
        for task in ("RunPATE", "RunDPSGD")
    )
    rows.append(["Customers' questions, 77 classes", "", *(f"{float(each):.1%}" for each in questions)])
    return markdown(["Accuracy", "PATE, 250 teachers", "PATE, nearest votes", "DP-SGD"], rows)


def risk_scores(figures: Figures) -> str:
    rows = [
        [title, *(cell(figures["risk_scores"], "AUROC", name, method) for method in RISK_METHODS.values())]
        for title, name in RISKS.items()
    ]
    return markdown(["AUROC", *RISK_METHODS], rows)
