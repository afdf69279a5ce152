"""The privacy analysis of anyone's vote file."""

from pathlib import Path
from typing import Any

from pipeline.errors import UserError
from pipeline.pate.aggregators.request import NOISE_RANGE, MechanismRequest
from pipeline.pate.tools.vote_file_analysis import analyse_votes, check_analysable, implied_aggregator
from pipeline.pate.vote_files.reading import LAYOUTS, VoteFile
from pipeline.privacy.accounting.rounding import epsilon_text
from pipeline.spec.data import ReadFlags
from pipeline.spec.declaring import choice, integer, number, one_of, path
from pipeline.spec.run import DeltaFlag
from pipeline.storage.files import json_bytes, save_whole
from tasks.runtime.task import Command
from tasks.terminal import say_fields


class AnalyzeVotes(DeltaFlag, Command):
    """Analyse a vote file from any PATE code. It needs no data set, and spends nothing."""

    counts_file = path(None, "The votes, as .npy or CSV")
    layout = one_of(LAYOUTS, "counts", "counts (queries x classes) or predictions (teachers x queries)")
    encoding = ReadFlags.encoding
    indices_file = path(None, "The rows that were asked, from 0, as .npy or CSV (default: all)")
    queries = integer(None, "Analyse only the first queries (default: all)").within(1)
    nb_classes = integer(None, "Number of classes (default: from the file)").within(2, 1_000_000)
    nb_teachers = integer(None, "Number of teachers, as a check on the file").within(1)
    aggregator = choice(None, "confident-gnmax, gnmax or lnmax (default: from the parameters given)")
    threshold = number(None, "Confident-GNMax's threshold").within(0)
    sigma1 = number(None, "Standard deviation of the noise in the threshold test").within(*NOISE_RANGE)
    sigma2 = number(None, "Standard deviation of the noise on each count in an answer").within(*NOISE_RANGE)
    lap_scale = number(None, "Scale of LNMax's noise. The original code's noise_eps is 1 / this").within(
        *NOISE_RANGE
    )
    moments = integer(None, "Use the 2017 analysis of LNMax, with this many moments").within(1, 1000)
    out = path(None, "JSON file to write")
    plot = path(None, "A .png, .svg or .pdf file to write, of epsilon against the queries answered")

    def check_flags(self) -> None:
        super().check_flags()
        source = self._vote_file()
        check_analysable(self._request(), self.moments)
        inputs = [file for file in (source.path, source.indices) if file]
        if self.out and Path(self.out).resolve() in map(Path.resolve, inputs):
            raise UserError(f"--out {self.out} would overwrite the input. Choose another name.")
        if self.plot and Path(self.plot).suffix.lower() not in (".png", ".svg", ".pdf"):
            raise UserError(f"--plot must name a .png, .svg or .pdf file, not {self.plot}.")

    def run(self) -> None:
        analysis = analyse_votes(self._vote_file().read(), self._request(), self.moments)
        if self.out:
            save_whole(Path(self.out), json_bytes(analysis))
        if self.plot:
            from pipeline.release.pages.charts import answers_chart

            plot = Path(self.plot)
            save_whole(plot, answers_chart(analysis["curve"], plot.suffix[1:].lower()))
        shape = "{queries:,} queries, {nb_classes:,} classes, {nb_teachers:,} teachers".format(**analysis)
        say_fields(
            f"{self._request().aggregator} on {shape}, at delta {self.delta:g}", self._fields(analysis)
        )

    def _fields(self, analysis: dict[str, Any]) -> list[tuple[str, str]]:
        expected = f"{epsilon_text(analysis['expected_epsilon'])} at order {analysis['order']:g}"
        fields = [
            ("Expected answers", f"{analysis['expected_answered']:,.1f} (private)"),
            ("Expected epsilon", f"{expected} (data-dependent, so private: do not publish)"),
            ("Worst-case epsilon", epsilon_text(analysis["worst_case_epsilon"])),
        ]
        if self.moments:
            fields.append(
                ("Worst case by the 2017 analysis", epsilon_text(analysis["data_independent_epsilon"]))
            )
        if self.moments and analysis["order"] == self.moments + 1:
            fields.append(
                ("Note", "The best order is the last one tried, so more --moments may lower epsilon.")
            )
        return [*fields, *(("Saved (private)", each) for each in (self.out, self.plot) if each)]

    def _vote_file(self) -> VoteFile:
        if self.counts_file is None:
            raise UserError("AnalyzeVotes needs --counts-file: the votes, as .npy or CSV.")
        indices = Path(self.indices_file) if self.indices_file else None
        return self.filled(VoteFile, path=Path(self.counts_file), indices=indices)

    def _request(self) -> MechanismRequest:
        implied = implied_aggregator(lap_scale=self.lap_scale, threshold=self.threshold, sigma1=self.sigma1)
        return self.filled(MechanismRequest, aggregator=self.aggregator or implied)
