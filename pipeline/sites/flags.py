"""Which of a run's flags are a study's terms, and which stay each party's own."""

from pipeline.gradient.flags import DpsgdFlags, FederatedFlags
from pipeline.pate.flags import PateFlags
from pipeline.spec.data import DataFlags, OwnFileFlags, ReadFlags
from pipeline.spec.declaring import (
    DeviceFlags,
    Flags,
    Heading,
    declared,
    integer,
    items,
    number,
    share,
    some_of,
)
from pipeline.spec.run import RunFlags

FEDERATED_ROUNDS = 20
MAX_FEDERATED_ROUNDS = 900
# The terms' flags for reading a file.
ROLES = ("label", "time", "positive", "unit", "text", "not_missing", "drop_unknown_labels")
ANY_METHOD = ("epsilon", "delta", "seed", "draw", "calibration_share", "holdout", "subgroups")
GRADIENT = (*ANY_METHOD, "noise_multiplier", "clip", "model", "model_params")
# The flags that each method's terms may hold, besides the ROLES.
TERMS = {
    "pate": (
        *ANY_METHOD,
        *("nb_teachers", "teacher", "teacher_params", "vote", "student", "student_params", "student_rows"),
        *("select", "aggregator", "threshold", "sigma2", "queries", "max_answers", "rounds", "directions"),
    ),
    "dpsgd": (*GRADIENT, "steps", "optimizer"),
    "federated": (
        *(*GRADIENT, "rounds", "clip_quantile", "learning_rate", "expected_clients"),
        *("local_epochs", "local_batch", "local_rows", "server_optimizer", "server_learning_rate", "row_cap"),
    ),
}


class _RewordedFlags(Flags):
    """Flags that have other defaults in a study, and so other help."""

    heading = Heading.STUDY

    rounds = integer(
        None, f"Rounds of soft votes or of federated averaging (default: 1, or {FEDERATED_ROUNDS})"
    )
    holdout = share(
        None, "Share of each site's units set aside, to score the model through the secure sum"
    ).within(0, 0.9)
    subgroups = items(None, "With --holdout, the columns by whose groups the model is also judged")
    steps = integer(None, "Newton steps to take (default: 6)")
    threshold = number(
        None, "Noisy votes that the top class needs for an answer. It adds no cost (default: none)"
    )


TERM_FLAGS = some_of(
    _RewordedFlags,
    PateFlags,
    DpsgdFlags,
    FederatedFlags,
    names=[name for each in TERMS.values() for name in each],
)
PRIVATE_FILE = ("private", "unit_case", "private_missing", "protect_rows")
# For the public files from which a study is proposed.
PUBLIC_FLAGS = some_of(
    DataFlags,
    names=[*(declared(OwnFileFlags).keys() - {*PRIVATE_FILE, "survey"}), "positive", "features", "device"],
)
READING = (*declared(ReadFlags, DeviceFlags), "drop_unknown_labels", "others_censored")
# Each site's own, for its private file and its ledger.
SITE_FLAGS = some_of(
    RunFlags,
    names=[*READING, *PRIVATE_FILE, "not_missing", "ledger_dir", "name", "budget", "anyway", "overrule"],
)
# For scoring the model on a test file.
SCORING_FLAGS = some_of(RunFlags, names=[*READING, "test", "positive", "subgroups", "cutoffs"])
