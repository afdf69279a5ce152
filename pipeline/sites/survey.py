"""A study's survey. Its schema fixes every cell, so the counts can go through the secure sum."""

from collections.abc import Sequence

from pipeline.datasets.own_files import Files
from pipeline.datasets.public_rows import PublicData
from pipeline.privacy.accounting.costs import SurveyCost
from pipeline.privacy.noise import NoiseSource
from pipeline.privacy.sums import NoisySums
from pipeline.survey.findings import Survey

COUNT_SHARE = 0.02
FIXED_ROUNDS = 2  # the count and the cells' kinds, whose sizes no noise changes
MOST_BINS, MOST_LEVELS, MOST_LINK_VALUES = 320, 4000, 2200
FEATURES_MARGIN = 2  # a made-up pool may have flags for missing, which the rehearsal's lacks


def can_be_surveyed(public: PublicData) -> bool:
    is_stated = all(each.limits or each.type == "category" for each in public.encoding.columns)
    return public.encoding.is_plain_table and is_stated and not len(public.pool)


def secure_survey(source: Files, public: PublicData, cost: SurveyCost, noise: NoiseSource) -> Survey:
    from pipeline.survey.counting import noisy_count, take_survey

    (rows, questions), sums = source.surveyed_rows(public.encoding), NoisySums(cost.mu, noise)
    count = noisy_count(rows, sums.part(COUNT_SHARE))
    return Survey(findings=take_survey(rows, questions, count, sums.rest(), delta=0), cost=cost, most=cost)


def roomy_rounds(sizes: Sequence[int], survey_rounds: int, public: PublicData) -> tuple[int, ...]:
    """The terms fix each round's size, but the real ones follow the survey's counts. So they are padded."""
    columns = (*public.encoding.columns, public.outcome.label_column(""))
    cells = sum(
        MOST_LEVELS if each.has_levels else max(MOST_BINS, len(each.categories) + 2) for each in columns
    )
    later = [max(cells, MOST_LINK_VALUES)] * (survey_rounds - FIXED_ROUNDS)
    return (*sizes[:FIXED_ROUNDS], *later, *(FEATURES_MARGIN * size for size in sizes[survey_rounds:]))
