"""An edit after the last run shows in `status`, and to those who get only the results."""

import pytest

from tests.plugin_code.project import DATASET, algorithm, edit, launch, scores, sweep, write


@pytest.fixture
def project(dgbench):
    """The helper is outside the plugin's folder, so a pack rewrites its record."""
    write("code/data.py", DATASET)
    loading = "sys.path.append(str(HERE.parent / 'lib'))\nimport helper"
    write("code/mine.py", loading, algorithm("helper.SIGN"))
    write("lib/helper.py", "SIGN = -1")
    sweep(["ERM", "Mine"], ["code/data.py", "code/mine.py"])
    launch(dgbench)


def test_the_mark_follows_the_results(dgbench, project):
    def share(reader, *flags):
        dgbench("store", "pack", "s", "--out", "s.zip", "--force")
        dgbench("store", "merge", "s.zip", "--store", reader, *flags)
        return scores(dgbench, "--store", reader)

    erm = {"ERM": ([1.0], False)}
    assert share("early") == erm | {"Mine": ([0.0], False)}
    assert dgbench.json("sweep", "status", "s")["outdated"] == []

    edit("lib/helper.py", "-1", "+1")
    marked = erm | {"Mine": ([0.0], True)}
    assert share("early") == share("late") == marked
    assert "another version of helper.py" in dgbench("table", "s", "--store", "late").stdout
    for source, reader in [("results/store", "whole"), ("late", "third")]:
        dgbench("store", "merge", source, "--store", reader)
        assert scores(dgbench, "--store", reader) == marked
    assert dgbench("store", "merge", "s.zip").stdout == "Took 0 results; 2 already here.\n"

    status = dgbench("sweep", "status", "s").stdout
    assert "Outdated: 1 run of Mine came from another version of helper.py\n" in status
    assert "To train them again: dgbench sweep launch s.toml --rerun Mine" in status
    assert dgbench.json("sweep", "status", "s", "--store", "late")["outdated"] == ["Mine"]

    launch(dgbench, "--rerun", "Mine")
    assert share("late", "--keep", "theirs") == erm | {"Mine": ([1.0], False)}
