import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pipeline.datasets.private_rows import PrivateData
from pipeline.privacy.units.partition import partition


def shards(values, nb_teachers=7, seed=0, units=None):
    data = PrivateData.of(np.array(values, dtype=np.int64).reshape(-1, 1), np.zeros(len(values)), units)
    split = partition(data.unit_hashes, data.row_hashes, nb_teachers, seed)
    return [[values[row] for row in split.shard(teacher)] for teacher in range(nb_teachers)]


@given(values=st.lists(st.integers(0, 50), min_size=1, max_size=80), seed=st.integers(0, 9), data=st.data())
def test_removing_a_row_and_shuffling_the_rest_changes_one_shard(values, seed, data):
    before, after = shards(values, seed=seed), shards(data.draw(st.permutations(values[1:])), seed=seed)
    assert sum(a != b for a, b in zip(before, after, strict=True)) == 1
    assert sorted(value for shard in before for value in shard) == sorted(values)


def test_all_rows_of_a_unit_go_to_one_teacher():
    values = list(range(140))
    units = [f"p{value}" for value in range(100)] + ["7"] * 40
    before, after = shards(values, units=units), shards(values[:100], units=units[:100])
    (changed,) = [set(a) - set(b) for a, b in zip(before, after, strict=True) if a != b]
    assert changed == set(range(100, 140))


def test_rows_spread_evenly_and_the_seed_matters():
    values = list(range(20_000))
    assert stats.chisquare([len(shard) for shard in shards(values, 50)]).pvalue > 1e-3
    assert shards(values, seed=1) != shards(values, seed=0)
