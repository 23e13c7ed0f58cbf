"""Repeated flags, and the program's own process: its output streams and Ctrl-C."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import click
import pytest

from dgbench.cli import main
from dgbench.launch.worker import worker_variables
from tests.report.made_up import fill_scores

# The real program, with one more command. The real ones take seconds to import what they need.
PROGRAM = """
import sys, click
from dgbench.__main__ import run
from dgbench.cli import main

@main.command()
@click.argument("code", type=int)
def talk(code):
    for _ in range(3):
        click.echo("working", err=True)
        click.echo("Zürich 東京")
    open("finished", "w").close()
    sys.exit(code)

run()
"""
INTERRUPTED = """
import signal, sys

class Interrupting:
    def find_spec(self, name, *_):
        if name == sys.argv[2]:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                if name == "pydantic":  # as an extension module may do
                    raise ImportError from None
                raise

sys.meta_path.insert(0, Interrupting())
from dgbench.__main__ import run
run()
"""


def python(code, *arguments, environment=None, **streams):
    Path("program.py").write_text(code, encoding="utf-8")
    return subprocess.run(
        [sys.executable, "program.py", *arguments],
        env=os.environ | (environment or {}),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams,
    )


def test_a_character_that_the_terminal_lacks_is_escaped():
    done = python(PROGRAM, "talk", "0", environment={"PYTHONIOENCODING": "latin-1"})
    assert (done.returncode, done.stdout) == (0, b"Z\xfcrich \\u6771\\u4eac\n" * 3)


def test_a_workers_log_takes_any_character():
    variables = {"PYTHONIOENCODING": "latin-1"} | worker_variables(1)
    assert python("print('東京')", environment=variables).stdout.decode() == "東京\n"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_output_to_a_full_disk_is_one_line_of_error():
    with Path("/dev/full").open("w") as full:
        done = python(PROGRAM, "talk", "0", stdout=full)
    error = "Error: the output cannot be written: No space left on device\n"
    assert (done.returncode, done.stderr.decode()) == (1, "working\n" * 3 + error)


def test_any_other_file_on_a_full_disk_is_too(dgbench, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device", "some/file")

    monkeypatch.setattr("dgbench.cli.options.launched_plan", fail)
    assert "No space left on device: 'some/file'" in dgbench("table", "toy", exits=1).stderr


@pytest.mark.parametrize("code", [0, 1])
def test_a_reader_that_leaves_changes_neither_the_work_nor_the_exit_code(code):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe:
        assert python(PROGRAM, "talk", str(code), stdout=pipe, stderr=pipe).returncode == code
    assert Path("finished").exists()


@pytest.mark.parametrize("module", ["lazy_loader", "click", "pydantic"])
def test_ctrl_c_during_an_import_leaves_no_traceback(module):
    done = python(INTERRUPTED, "table", module)
    assert (done.returncode, done.stderr) == (130, b"")


def commands(group=main, path=()):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from commands(command, (*path, name))
        else:
            yield (*path, name), command


def test_no_command_drops_one_of_two_values_in_silence(dgbench):
    for path, command in commands():
        for option in command.params:
            if isinstance(option, click.Option) and not (option.multiple or option.is_flag):
                first, second, *_ = getattr(option.type, "choices", "12")
                flags = [option.opts[-1], first, f"{option.opts[0]}={second}"]
                said = dgbench(*path, *flags, "--help").stderr
                assert f"takes one value, but was given '{first}' and '{second}'" in said


def test_the_last_of_two_values_is_used_and_the_same_value_twice_is_no_conflict(dgbench, store):
    fill_scores(store, {"ERM": [10, 20, 30]})
    once = dgbench("table", "toy", "--format", "latex", "--caption", "--digits", "--digits", "2")
    flags = ["--format", "LaTeX", "--caption", "--digits", "--digits=2", "--format=latex"]
    twice = dgbench("table", *flags, "toy", "--digits", "2")
    assert (twice.stdout, twice.stderr) == (once.stdout, "")
    assert dgbench("table", "--digits", "0", *flags, "toy").stdout == once.stdout
