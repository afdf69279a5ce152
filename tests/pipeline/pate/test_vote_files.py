"""AnalyzeVotes, on files as people save them."""

import json

import numpy as np
import pandas as pd
import pytest
from workspace import SHARED, needs_shared

import tasks
from pipeline.errors import UserError
from pipeline.pate.vote_files.reading import VoteFile

BALLOTS = np.random.default_rng(0).choice(3, size=(20, 12), p=[0.7, 0.2, 0.1])
COUNTS = np.stack([(label == BALLOTS).sum(axis=0) for label in range(3)], axis=1)
NAMES = ["cat", "dog", "sea lion"]


def table(values, columns=None, **options):
    return pd.DataFrame(values, columns=columns).to_csv(**{"index": False, **options})


def read(tmp_path, content, name="votes.csv", **options):
    path = tmp_path / name
    if isinstance(content, np.ndarray):
        np.save(path := path.with_suffix(".npy"), content)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return VoteFile(path=path, **options).read().counts


def spellings(values):
    plain, names = table(values, header=False), [f"c {index}" for index in range(values.shape[1])]
    return [
        *(values.astype(kind) for kind in (np.uint8, np.int64, np.float16, np.float64, ">i4")),
        np.asfortranarray(values),
        plain,
        table(values),
        table(values, index=True),
        table(values, index=True, header=False),
        table(values, names),
        table(values, names, index=True),
        table(values, names, index=True, index_label="ID"),
        table(values, names, quoting=1),
        table(values * 1.0, names, sep=";", decimal=","),
        table(values, names, sep="\t"),
        table(values * 1.0, header=False, sep=" ", float_format="%.18e"),
        "\ufeff" + plain.replace("\n", "\r\n"),
        plain.replace(",", " , ").replace("\n", ",\n\n"),
        "Votes of 20 teachers\nExported 2024\n,,\n" + table(values, names) + ",,\n",
        table(values, names).replace(",", ", "),
        pd.DataFrame(values, columns=names).assign(note="checked").to_csv(index=False),
        "sep=;\n" + table(values, names, sep=";"),
        pd.DataFrame(values, index=[f"q{row}" for row in range(len(values))]).to_csv(),
    ]


@pytest.mark.parametrize("content", spellings(COUNTS), ids=range(len(spellings(COUNTS))))
def test_counts_in_any_spelling(tmp_path, content):
    np.testing.assert_array_equal(read(tmp_path, content), COUNTS)


@pytest.mark.parametrize("content", spellings(BALLOTS), ids=range(len(spellings(BALLOTS))))
def test_predictions_in_any_spelling(tmp_path, content):
    np.testing.assert_array_equal(read(tmp_path, content, layout="predictions"), COUNTS)


def test_a_class_with_no_votes_can_be_stated(tmp_path):
    assert read(tmp_path, BALLOTS, layout="predictions", nb_classes=5).shape == (12, 5)


def test_the_file_that_inspect_votes_writes(space):
    counts = VoteFile(path=space.run("InspectVotes") / "vote_counts.csv").read().counts
    np.testing.assert_array_equal(counts, np.load(space.run("CountVotes") / "vote_counts.npy"))


def with_cell(value):
    edited = COUNTS.astype(float)
    edited[4, 1] = value
    return edited


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (with_cell(19), {}, "unequal totals: row 4"),
        (table(with_cell(19), NAMES), {}, "unequal totals: line 6"),
        (with_cell(-1), {}, "row 4.*negative"),
        (with_cell(np.nan), {}, "row 4.*not finite"),
        (table(with_cell(np.inf), NAMES), {}, "line 6.*not finite"),
        (table(with_cell(np.nan), NAMES), {}, "Line 6.*column 2.*not a number"),
        (with_cell(1e300), {}, "over the limit"),
        (COUNTS / 20, {}, "not a whole number"),
        (COUNTS.T, {}, "transposed"),
        (table(COUNTS.T), {}, "transposed"),
        (table(COUNTS.T, index=True), {}, "transposed"),
        (BALLOTS, {}, "--layout predictions"),
        (np.tile(np.arange(100) % 3, (5, 1)), {}, "--layout predictions"),
        (COUNTS, {"layout": "predictions"}, "looks like counts"),
        (BALLOTS.T, {"layout": "predictions", "nb_teachers": 20}, "transposed"),
        (BALLOTS, {"layout": "predictions", "nb_classes": 2}, "vote for class 2"),
        (COUNTS, {"queries": 13}, "only 12"),
        (COUNTS[0], {}, "shape"),
        (COUNTS[:, :1] * 0 + 5, {}, "two classes"),
        (COUNTS * 0, {}, "some votes"),
        (COUNTS[:0], {}, "no numbers"),
        (COUNTS.astype(str), {}, "not numbers"),
        (COUNTS.astype(object), {}, "numpy.save"),
        (b"\x93NUMPY\x01", {"name": "votes.npy"}, "numpy.save"),
        ("", {}, "no numbers"),
        ("1,x,2\n1,1,1\n2,1,0\n", {}, "Line 1.*'x'"),
        ("no,yes\n234,\n200,50\n100,150\n", {}, "Line 2.*1 cells"),
        ("a,b,c\n250,,\n200,50,0\n100,150,0\n", {}, "Line 2.*1 cells"),
        ("?,3\n1,2\n2,1\n", {}, "Line 1"),
        ("1,2\n1,1,1\n2,1,0\n", {}, "Line 1.*2 cells"),
        ("1.200;3.800\n1.100;3.900\n", {}, "thousands"),
        (table(COUNTS).encode("utf-16"), {}, "UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_faulty_file_gets_its_cause(tmp_path, content, options, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content, **options)


@pytest.mark.parametrize(
    "content",
    [
        "5\n0\n5\n",
        "row\n5\n0\n5\n",
        "5,0,5",
        "5 0 5\n",
        "5.0\r\n0.0\r\n\r\n5.0",
        table([5, 0, 5], ["i"], index=True),
    ],
)
def test_indices_pick_rows_and_a_repeat_counts_twice(tmp_path, content):
    (tmp_path / "asked.txt").write_text(content)
    np.testing.assert_array_equal(read(tmp_path, COUNTS, indices=tmp_path / "asked.txt"), COUNTS[[5, 0, 5]])


def test_indices_as_a_mask_or_out_of_range(tmp_path):
    asked = tmp_path / "asked.npy"
    np.save(asked, np.arange(12) > 9)
    np.testing.assert_array_equal(read(tmp_path, COUNTS, indices=asked), COUNTS[10:])
    for indices, message in (([12], "from 0 to 11"), ([-1], "negative"), ([[1, 2], [3, 4]], "one list")):
        np.save(asked, indices)
        with pytest.raises(UserError, match=message):
            read(tmp_path, COUNTS, indices=asked)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({}, "needs --sigma2"),
        ({"threshold": 200, "sigma2": 40}, "needs --sigma1"),
        ({"lap_scale": 20, "sigma2": 40}, "--sigma2 does not apply"),
        ({"sigma2": 40, "moments": 8}, "--lap-scale"),
        ({"sigma2": 40, "out": "./v.npy"}, "overwrite"),
        ({"aggregator": "interactive-gnmax"}, "student"),
    ],
)
def test_unusable_flags(flags, message):
    with pytest.raises(UserError, match=message):
        tasks.AnalyzeVotes(counts_file="v.npy", **flags)


def test_the_command_rereads_an_edited_file_and_imports_no_torch(space):
    flags, found = {"counts_file": "v.npy", "sigma2": 2, "out": "a.json"}, []
    for counts in (COUNTS, COUNTS[:3]):
        np.save(space.folder / "v.npy", counts)
        status, output = space.command(
            "AnalyzeVotes", defaults=flags, fresh=True, env={"PYTHONPROFILEIMPORTTIME": "1"}
        )
        assert status == 0
        assert "numpy" in output
        assert "torch" not in output
        found.append(json.loads((space.folder / "a.json").read_text())["expected_answered"])
    assert found == [12, 3]
    assert not (space.folder / "artifacts").exists()


@needs_shared
@pytest.mark.parametrize(
    ("name", "queries", "threshold", "sigma1", "expected"),
    [("mnist", 640, 200, 150, (282.721, 1.998817, 14)), ("adult", 1500, 300, 200, (538.261, 1.678180, 15.5))],
)
def test_the_papers_votes_cost_what_its_authors_code_says(space, name, queries, threshold, sigma1, expected):
    flags = {"queries": queries, "threshold": threshold, "sigma1": sigma1, "sigma2": 40, "out": "a.json"}
    assert (
        space.command("AnalyzeVotes", defaults=flags, counts_file=SHARED / f"votes/{name}_250_teachers.npy")[
            0
        ]
        == 0
    )
    found = json.loads((space.folder / "a.json").read_text())
    assert (found["expected_answered"], found["expected_epsilon"], found["order"]) == pytest.approx(
        expected, rel=2e-6
    )


@pytest.mark.parametrize("first", ["n/a", "NA", "#DIV/0!", "about 5"])
def test_a_damaged_first_index_is_not_taken_for_a_header(tmp_path, first):
    (tmp_path / "asked.csv").write_text(f"row\n{first}\n1\n2\n")
    with pytest.raises(UserError, match="not a header"):
        read(tmp_path, COUNTS, indices=tmp_path / "asked.csv")
