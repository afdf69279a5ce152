"""The suite's own noise is seeded wherever a test can draw it, so no verdict is left to chance."""

import os
import subprocess
import sys

import fixed_noise
import pytest

from pipeline.privacy.noise import NoiseSource

SITE_NOISE = "from pipeline.sites.site import discrete_gaussian; print(discrete_gaussian(1000.0, 5))"


@pytest.fixture(scope="module")
def shared_source():
    return NoiseSource.from_os()


def test_a_fixture_that_tests_share_gets_seeded_noise(shared_source):
    assert shared_source.random_bytes is not os.urandom


def test_a_site_in_another_process_gets_seeded_noise():
    pytest.importorskip("opendp", reason="needs the [sites] extra")
    words, environment = [sys.executable, "-c", SITE_NOISE], fixed_noise.environment()
    assert subprocess.check_output(words, env=environment) == subprocess.check_output(words, env=environment)
