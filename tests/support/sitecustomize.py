"""Gives a Python program that a test starts the same repeatable noise as the test itself."""

import os

if "TEST_NOISE_SEED" in os.environ:
    from fixed_noise import install_for_a_command

    install_for_a_command(int(os.environ["TEST_NOISE_SEED"]))
