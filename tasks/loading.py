"""The stages that read the data. All methods share them."""

import functools
from pathlib import Path

from pipeline.data_steps import DataSteps
from pipeline.datasets.private_rows import PrivateData
from pipeline.datasets.public_rows import PublicData
from pipeline.spec.data import DataFlags
from pipeline.spec.plan import DataPlan
from tasks.runtime.stage import Inputs, Stage, contents
from tasks.runtime.task import SettingsTask
from tasks.terminal import progress


class FetchData(SettingsTask):
    """Download a built-in data set, unless its files are there."""

    takes = (DataFlags,)
    serves_every_method = True

    def complete(self) -> bool:
        return self.plan.source.is_available()

    def run(self) -> None:
        progress(f"Downloading {self.settings.dataset} to {self.settings.data_dir}")
        self.plan.source.fetch()


class DataStage(Stage):
    """A stage that takes only the data's flags, so that runs of every method share its artifact."""

    takes = (DataFlags,)
    serves_every_method = True


class LoadStage(DataStage):
    """A stage whose key comes from the user's files."""

    def fingerprint(self) -> object:
        """Return a value that changes whenever the files or the reading flags do."""
        raise NotImplementedError

    def rows(self, steps: DataSteps[DataPlan]) -> PublicData | PrivateData:
        """Return the rows that this stage stores."""
        raise NotImplementedError

    def key_parts(self, inputs: Inputs) -> object:
        return [contents(inputs), self._keyed_fingerprint()]

    def build(self, inputs: Inputs, folder: Path) -> None:
        self.rows(self.steps_on(inputs)).save(folder)
        if self._keyed_fingerprint() != self.fingerprint():
            raise self._changed_error()

    def _keyed_fingerprint(self) -> object:
        # Listing a large folder is slow, so a command looks once. A program may edit files between runs.
        if self.is_on_command_line:
            return self._first_fingerprint
        return self.fingerprint()

    @functools.cached_property
    def _first_fingerprint(self) -> object:
        return self.fingerprint()


class LoadPublicData(LoadStage):
    """Read the pool and the test rows, which also settle the columns and the classes."""

    kind = "public"
    format_version = 5

    def requires(self) -> list[FetchData]:
        return [self.clone(FetchData)]

    def fingerprint(self) -> object:
        return self.plan.source.public_fingerprint()

    def rows(self, steps: DataSteps[DataPlan]) -> PublicData:
        return steps.public


class LoadPrivateData(LoadStage):
    """Read the private rows."""

    kind = "rows"
    format_version = 6
    needs = {"public": LoadPublicData}

    def fingerprint(self) -> object:
        return self.plan.source.private_fingerprint()

    def rows(self, steps: DataSteps[DataPlan]) -> PrivateData:
        return steps.private
