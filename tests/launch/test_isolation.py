"""One run must not change another, whatever a plugin does to its process."""

import os
from pathlib import Path

import pytest

import dgbench as dg
from dgbench.planning.planner import make_plan
from dgbench.planning.sweep_file import read_origin
from dgbench.store import Store
from tests.helpers import assert_same_evaluations
from tests.plugin_code.project import DATASET, algorithm, launch, scores, sweep, write

PATCH = "torch.nn.Linear.reset_parameters = lambda self: torch.nn.init.ones_(self.weight)"
IN_CONSTRUCTOR = f"""
    def __init__(self, setup):
        super().__init__(setup)
        {PATCH}
"""


def runs_of(label):
    plan = make_plan(read_origin(Path("s.toml")), lambda _: None)
    return list(plan.only([label]).runs())


@pytest.mark.parametrize(
    ("code", "rest"),
    [
        (algorithm() + IN_CONSTRUCTOR, ""),
        (algorithm() + IN_CONSTRUCTOR, "threads = 2"),
        (f"{algorithm()}\n{PATCH}", ""),
    ],
    ids=["in its constructor", "with two threads", "on import"],
)
def test_a_plugin_that_patches_torch_changes_no_other_row(dgbench, store, code, rest):
    write("data.py", DATASET)
    write("mine.py", code)
    sweep(["ERM"], ["data.py"], rest, trials=2)
    launch(dgbench, "--store", "alone")
    runs = runs_of("ERM")
    sweep(["Mine", "ERM"], ["data.py", "mine.py"], rest, trials=2)
    assert dgbench.start("sweep", "launch", "s.toml", "--workers", 1).wait() == 0
    for run in runs:
        assert_same_evaluations(store.runs.result(run.id), Store("alone").runs.result(run.id))


def test_a_variable_that_a_plugin_sets_reaches_its_own_row_alone(dgbench):
    sign = "int(os.environ.get('PLUGIN_SIGN', 1))"
    write("data.py", "import os", DATASET, algorithm(sign))
    write("setter.py", "import os\nos.environ['PLUGIN_SIGN'] = '-1'", algorithm(sign, "Setter"))
    sweep(["Setter", "Mine"], ["data.py", "setter.py"])
    dg.plan_sweep("s.toml")
    assert "PLUGIN_SIGN" not in os.environ
    launch(dgbench)
    assert scores(dgbench) == {"Setter": ([0.0], False), "Mine": ([1.0], False)}


def test_no_run_sees_what_an_earlier_one_left_in_its_class_or_its_data(dgbench):
    hoarder = """
class Hoarder(dg.Algorithm):
    seen = []

    def __init__(self, setup):
        super().__init__(setup)
        assert not self.seen

    def forward(self, x):
        self.seen.append(x)
        logits = super().forward(x.clone())
        if not self.training:
            x.zero_()
        return logits

    def loss(self, batch):
        return F.cross_entropy(self(batch.x), batch.y)
"""
    write("all.py", DATASET, hoarder)
    sweep(["Hoarder", "ERM"], ["all.py"], "[hparams]\nlr = [0.03, 0.04]")
    assert "Trained 4 runs" in launch(dgbench).stderr
    assert scores(dgbench)["ERM"] == ([1.0], False)


def test_a_plugin_that_uses_up_its_memory_fails_no_other_run(dgbench, store):
    leaking = """
    hoard = []

    def __init__(self, setup):
        import resource

        super().__init__(setup)
        pages = int(Path("/proc/self/statm").read_text().split()[0])
        most = pages * resource.getpagesize() + 2**25
        resource.setrlimit(resource.RLIMIT_AS, (most, most))
        while True:
            self.hoard.append(bytearray(2**20))
"""
    write("all.py", DATASET, algorithm() + leaking)
    sweep(["Mine", "ERM"], ["all.py"], trials=2)
    launch(dgbench, exits=1)
    assert [store.runs.state(run.id) for run in runs_of("Mine")] == ["failed"] * 2
    assert scores(dgbench)["ERM"] == ([1.0] * 2, False)


def test_two_plugin_files_each_get_their_own_fork_of_a_package(dgbench):
    for name, sign in ("First", 1), ("Second", -1):
        write(f"{name}/forked/__init__.py")
        write(f"{name}/forked/sign.py", f"SIGN = {sign}")
        write(f"{name}/forked/algorithms.py", "from forked.sign import SIGN", algorithm("SIGN"))
        write(
            f"{name.lower()}.py",
            f"sys.path.append(str(HERE / '{name}'))\nfrom forked import algorithms",
            f"class {name}(algorithms.Mine): pass",
        )
    write("data.py", DATASET)
    sweep(["First", "Second"], ["data.py", "first.py", "second.py"])
    assert "Warning" not in launch(dgbench).stderr
    assert scores(dgbench) == {"First": ([1.0], False), "Second": ([0.0], False)}
