"""Programs that import the tasks, and have Luigi settings of their own."""

import subprocess
import sys

import fixed_noise
import pytest
from workspace import LUIGI

HOST = """
import logging, signal, sys
import luigi

def settings():
    config, logger = luigi.configuration.get_config(), logging.getLogger("luigi-interface")
    stated = {(name, key): value for name in config.sections() for key, value in config.items(name)}
    return stated, logger.level, logger.handlers[:], sys.excepthook, signal.getsignal(signal.SIGINT)

before = settings()
import tasks
assert settings() == before and not logging.getLogger("luigi-interface").filters

class Host(luigi.Task):
    def run(self):
        raise ArithmeticError("the host's own fault")

class MyPlan(tasks.PlanPATE):
    def run(self):
        raise ArithmeticError("planted fault")
"""


def run(folder, *words):
    (folder / "host.py").write_text(HOST)
    environment = fixed_noise.environment()
    environment["PYTHONPATH"] += f":{folder}"
    options = {"cwd": folder, "env": environment, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(words, text=True, **options)
    return done.returncode, done.stdout


def test_the_documented_build_is_quiet_and_the_hosts_next_build_is_its_own(tmp_path):
    program = """
from host import *
assert luigi.build([tasks.PlanPATE(rows=9000, classes=2)], local_scheduler=True)
assert settings() == before
print("AFTERWARDS", flush=True)
assert not luigi.build([Host()], local_scheduler=True)
"""
    status, output = run(tmp_path, sys.executable, "-c", program)
    assert status == 0, output
    ours, hosts = output.split("AFTERWARDS")
    assert ("Expected labels" in ours, "DEBUG" in ours, "INFO" in ours) == (True, False, False)
    assert "DEBUG: Checking if Host() is complete" in hosts


def test_a_hosts_command_keeps_luigis_exit_codes_and_a_subclass_gets_ours(tmp_path):
    status, output = run(tmp_path, LUIGI, "--module", "host", "Host", "--local-scheduler")
    assert (status, "Luigi Execution Summary" in output) == (0, True), output
    status, output = run(tmp_path, LUIGI, "--module", "host", "MyPlan", "--rows", "9000", "--classes", "2")
    assert (status, "planted fault" in output, "DEBUG" in output) == (1, True, False), output


@pytest.mark.parametrize(
    ("config", "flags", "local"),
    [("", [], "True"), ("", ["--scheduler-port=1"], "False"), ("[core]\nscheduler_host=x", [], "False")],
)
def test_the_local_scheduler_is_the_default_unless_another_is_named(tmp_path, config, flags, local):
    (tmp_path / "luigi.cfg").write_text(config)
    program = "import luigi.cmdline, tasks; print(luigi.interface.core().local_scheduler)"
    assert run(tmp_path, sys.executable, "-c", program, "--module", "tasks", *flags) == (0, f"{local}\n")
