"""The part of Status that shows a study: each round, and who is awaited."""

from pipeline.errors import UserError
from pipeline.reports.statement import METHOD_NAMES
from pipeline.sites.exchange import Exchange
from pipeline.sites.messages import Mailbox
from pipeline.sites.progress import Progress
from pipeline.sites.study import STUDY_FILE, Study
from tasks.terminal import say, say_columns


def show_study(exchange: Exchange) -> None:
    if (study := Study.posted_in(exchange)) is None:
        raise UserError(
            f"The exchange {exchange} has no whole {STUDY_FILE}. Check --exchange, or await ProposeStudy."
        )
    mailbox = Mailbox(exchange)
    rounds = [[str(number), *state] for number, state in enumerate(Progress(study, mailbox).rounds(), 1)]
    method = METHOD_NAMES.get(study.method, study.method)
    parties = f"{method} across {', '.join(study.names)}, coordinated by {study.coordinator.site}"
    say_columns(f"Study {study.fingerprint}\n{parties}", [["Round", "State", ""], *rounds])
    for line in [*mailbox.refusals.values(), *["The study is finished."] * (rounds[-1][1] == "done")]:
        say(line)
