"""How many sites a secure sum needs, given how many may drop out or collude."""

from dataclasses import dataclass

from pipeline.errors import UserError, check_between

MAX_SITES = 50


@dataclass(frozen=True)
class Quorum:
    """A study's number of sites, and what it assumes of them. Numbers that cannot be safe are refused."""

    count: int
    dropouts: int
    colluders: int
    sites_per_person: int

    def __post_init__(self) -> None:
        check_between("The number of --cards", self.count, 2, MAX_SITES)
        check_between("--dropouts", self.dropouts, 0)
        check_between("--colluders", self.colluders, 0)
        check_between("--sites-per-person", self.sites_per_person, 1, self.count)
        # Otherwise a coordinator could open two sums of one round, and subtract them.
        if 2 * self.needed <= self.count + self.colluders:
            raise UserError(
                f"--dropouts {self.dropouts} with --colluders {self.colluders} needs at least "
                f"{2 * self.dropouts + self.colluders + 1} sites, and there are {self.count}. "
                "Lower one of them, or add sites."
            )

    @property
    def needed(self) -> int:
        """The fewest sites with which a round can close. It is also the threshold of the secret sharing."""
        return self.count - self.dropouts

    @property
    def fewest_honest(self) -> int:
        """The fewest sites that do not collude, in any sum that is opened."""
        return self.needed - self.colluders
