"""Real processes, stopped in the middle of each stage."""

import pytest
from workspace import files_in, finish

PLACES = ["rows", "shards", "teacher", "votes", "before-commit", "after-commit", "labels", "release"]
both_worker_counts = pytest.mark.parametrize("workers", [1, 2])


def with_fault(space, fault, place, **flags):
    return space.start(module="faults", env={"FAULT": fault, "FAULT_AT": place}, **flags)


def assert_one_release_and_one_charge(space):
    assert len(space.releases()) == 1
    assert len(space.entries()) == 1


@pytest.mark.parametrize(("fault", "workers"), [("kill", 2), ("interrupt", 1)])
@pytest.mark.long
def test_a_run_stopped_in_every_stage_still_finishes(space, fault, workers):
    finished = {}
    for place in PLACES:
        status, output = finish(with_fault(space, fault, place, workers=workers))
        assert status != 0, place
        assert "Traceback" not in output
        assert ("Interrupted" in output) == (fault == "interrupt")
        assert len(space.entries()) == (PLACES.index(place) >= PLACES.index("after-commit"))
        assert not space.releases()
        assert finished.items() <= space.stamps().items(), "finished work was redone"
        finished = space.stamps()
        if place == "before-commit":
            assert not space.private("labels/*")

    status, output = space.command(workers=workers)
    assert status == 0, output
    assert finished.items() <= space.stamps().items()
    assert_one_release_and_one_charge(space)


def test_a_run_killed_in_the_analysis_still_finishes(space, workers=2):
    assert finish(with_fault(space, "kill", "analysis", workers=workers))[0] != 0
    assert space.command(workers=workers)[0] == 0
    assert len(space.private("analysis/*/analysis.json")) == 1
    assert_one_release_and_one_charge(space)


@pytest.mark.parametrize(("fault", "workers"), [("raise", 1), ("raise", 2), ("kill-worker", 2)])
def test_a_failing_teacher_costs_only_its_batch(space, fault, workers):
    space.defaults = space.defaults | {"teacher_batches": 5}
    status, output = finish(with_fault(space, fault, "teacher", workers=workers))
    assert status == 1
    assert "run the same command to resume" in output
    assert not space.entries()
    before = space.stamps("teachers")
    assert len(before) == 4

    assert space.command(workers=workers)[0] == 0
    assert len(space.stamps("teachers")) == 5
    assert before.items() <= space.stamps("teachers").items()
    assert_one_release_and_one_charge(space)


@pytest.mark.parametrize("place", ["teacher", "before-commit"])
def test_a_rerun_shares_the_folder_with_a_killed_commands_orphans(space, place):
    killed = with_fault(space, "kill-parent", place, workers=2)
    assert killed.wait(timeout=120) != 0
    status, output = space.command(workers=2)
    finish(killed)
    assert status == 0, output
    assert_one_release_and_one_charge(space)


@both_worker_counts
def test_two_commands_at_once_make_one_release(space, workers):
    commands = [space.start(workers=workers), space.start(workers=workers)]
    results = [finish(command) for command in commands]
    assert [status for status, _ in results] == [0, 0], results
    assert sorted("Drew the labels" in output for _, output in results) == [False, True]
    assert all("Student accuracy" in output for _, output in results)
    assert_one_release_and_one_charge(space)


def test_truncated_files_are_rebuilt(space, workers=2):
    release = files_in(space.run())
    for pattern in ("teachers/*/teacher_votes.npy", "votes/*/vote_counts.npy"):
        path = space.private(pattern)[0]
        whole, before = path.read_bytes(), space.stamps()
        path.write_bytes(whole[: len(whole) // 2])

        assert space.command(workers=workers)[0] == 0
        assert path.read_bytes() == whole
        assert [stamp.parent for stamp, _ in space.stamps().items() - before.items()] == [path.parent]
    assert files_in(space.releases()[0]) == release
    assert_one_release_and_one_charge(space)


@pytest.mark.parametrize("moment", ["before", "after_in_child", "after_in_parent"])
def test_ctrl_c_while_a_worker_is_being_forked_ends_the_run_cleanly(space, moment):
    status, output = finish(with_fault(space, "interrupt", moment, workers=2))
    assert status != 0
    assert output.count("Interrupted") == 1
    assert "Traceback" not in output
