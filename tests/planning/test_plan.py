import hashlib
import math
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from dgbench.planning.plan import Plan
from dgbench.planning.search import Search, merge_spaces
from dgbench.planning.spec import Component, RunSpec
from tests.helpers import TOYS, plan_of


def ids(plan):
    return [run.id for run in plan.runs()]


def test_an_id_is_the_hash_that_the_store_format_documents():
    spec = RunSpec(
        algorithm=Component(name="ERM"),
        dataset=Component(name="D", version=2, options={"a": "b"}, fingerprint="f"),
        backbone=Component(name="mlp"),
        hparams={"lr": 0.001, "batch_size": 8},
        held_out=("x",),
        sampler="pooled",
        optimizer="adam",
        trial=0,
        steps=10,
        eval_every=5,
    )
    canonical = (
        '{"algorithm":{"name":"ERM"},"backbone":{"name":"mlp"},'
        '"dataset":{"fingerprint":"f","name":"D","options":{"a":"b"},"version":2},'
        '"eval_every":5,"held_out":["x"],"hparams":{"batch_size":8,"lr":0.001},'
        '"optimizer":"adam","sampler":"pooled","steps":10,"trial":0}'
    )
    assert spec.id == hashlib.sha256(canonical.encode()).hexdigest()[:20]

    class Later(RunSpec):
        curriculum: str = "none"

    assert Later(**dict(spec.model_dump())).id == spec.id
    assert Later(**dict(spec.model_dump()), curriculum="easy-first").id != spec.id


@pytest.mark.parametrize(
    "change",
    [
        {"algorithms": ["Plain"]},
        {"targets": ["east"]},
        {"steps": 13},
        {"eval_every": 3},
        {"sampler": "pooled"},
        {"optimizer": "sgd"},
        {"stratify": True},
        {"tables": "[hparams]\nlr = 0.5"},
        {"tables": "[backbone_options]\nwidth = 7"},
        {"tables": "[dataset.Blobs]\nscramble = 'west'"},
    ],
    ids=str,
)
def test_whatever_changes_evaluations_changes_the_id(change):
    assert ids(plan_of(**change)) != ids(plan_of())


@pytest.mark.parametrize(
    "change",
    [
        {"name": "another"},
        {"threads": 2, "checkpoint_seconds": 1, "data_dir": "/elsewhere"},
        {"rules": ["oracle"], "select_metric": "f1", "select": "across-trials"},
        {"steps": 12, "sampler": "per-domain", "tables": "[hparams]\nweight_decay = 0"},
        {"algorithms": ["mine"], "tables": "[algorithm.mine]\nbase = 'erm'"},
        {"datasets": ["mine"], "tables": "[dataset.mine]\nkind = 'blobs'"},
    ],
    ids=str,
)
def test_labels_paths_rules_and_spelt_out_defaults_leave_the_id_alone(change):
    assert ids(plan_of(**change)) == ids(plan_of())


FILE_DATASET = """
from pathlib import Path
import numpy as np, dgbench as dg
class FromFile(dg.Dataset):
    class Options(dg.Options):
        path: Path
    domains, classes, input_shape, backbone = ["north", "b"], ["0", "1"], (1,), "mlp"
    def examples(self, domain, trial):
        return dg.Examples(np.loadtxt(self.options.path)[:, None], np.array([0, 1]))
"""


def test_a_data_file_enters_the_id_by_content_and_not_by_path():
    Path("data.py").write_text(FILE_DATASET)

    def ids_with(name, content):
        Path(name).write_text(content)
        table = f"[dataset.FromFile]\npath = '{name}'"
        return ids(plan_of(table, datasets=["FromFile"], plugins=["data.py"]))

    assert ids_with("a.txt", "1\n2") == ids_with("b.txt", "1\n2") != ids_with("a.txt", "1\n3")


def test_plugin_paths_are_relative_to_the_sweep_file():
    Path("project").mkdir()
    Path("project/toys.py").write_text(TOYS.read_text())
    assert ids(plan_of(name="project/toy", plugins=["toys.py"])) == ids(plan_of())


def test_the_first_candidate_is_the_defaults_and_grids_cross_the_rest():
    plan = plan_of(
        "[hparams.AFLAC]\ngamma = [0.1, 10]\nweight_decay = { log_uniform = [1e-6, 1e-2] }",
        algorithms=["AFLAC"],
        datasets=["BMNISTR-1"],
        targets=["M0"],
        candidates=3,
    )
    drawn = [(r.candidate, *(r.spec.hparams[k] for k in ("gamma", "lr"))) for r in plan.runs()]
    lrs = [drawn[0][2], drawn[2][2], drawn[4][2]]
    assert drawn == [(k, gamma, lrs[k]) for k in range(3) for gamma in (0.1, 10)]
    assert lrs[0] == 5e-4
    assert len(set(lrs)) == 3
    decays = [run.spec.hparams["weight_decay"] for run in plan.runs()]
    assert decays[:2] == [0, 0]
    assert all(1e-6 <= decay <= 1e-2 for decay in decays[2:])


def test_a_draw_is_the_hash_that_the_protocol_documents():
    quantile = int(hashlib.sha256(b'["hparam","lr",1,2]').hexdigest()[:13], 16) / 16**13
    drawn = Search(merge_spaces([])).settings(trial=1, candidates=3)[2]["lr"]
    assert drawn == pytest.approx(10 ** (-4.5 + 2 * quantile), rel=1e-5)


def test_draws_are_log_uniform_and_independent_between_names():
    search = Search(merge_spaces([]))
    search.change("weight_decay", {"log_uniform": [10**-4.5, 10**-2.5]})
    drawn = search.settings(trial=0, candidates=2001)[1:]
    lr, decay = ([math.log10(each[name]) for each in drawn] for name in ("lr", "weight_decay"))
    assert stats.kstest(lr, stats.uniform(-4.5, 2).cdf).pvalue > 0.01
    assert abs(stats.pearsonr(lr, decay).statistic) < 0.07


def test_algorithms_share_their_common_draws_and_trials_do_not():
    plan = plan_of(algorithms=["ERM", "CORAL", "AFLAC"], trials=2, candidates=4)
    lrs = {}
    for run in plan.runs():
        lrs.setdefault((run.spec.trial, run.candidate), set()).add(run.spec.hparams["lr"])
    assert all(len(values) == 1 for values in lrs.values())
    assert len(set.union(*lrs.values())) == 1 + 2 * 3


def test_across_trials_the_trials_share_their_draws():
    [algorithm] = plan_of(trials=3, candidates=4, select="across-trials").datasets[0].algorithms
    assert algorithm.settings[0] == algorithm.settings[1] == algorithm.settings[2]


@settings(max_examples=15)
@given(st.permutations(["ERM", "CORAL", "AFLAC"]), st.integers(1, 2), st.integers(1, 3))
def test_a_larger_sweep_holds_every_run_of_a_smaller_one(algorithms, trials, candidates):
    small = plan_of(algorithms=algorithms[1:], trials=trials, candidates=candidates)
    large = plan_of(algorithms=algorithms, trials=3, candidates=4, targets=["east", "north"])
    assert set(ids(small)) < set(ids(large))


def test_the_most_specific_hparams_win_and_a_variant_inherits_its_base():
    plan = plan_of(
        "[algorithm.strong]\nbase = 'CORAL'\n[hparams.strong]\nmmd_gamma = 9\n"
        "[hparams.CORAL]\nmmd_gamma = 2\nlr = 0.2\n[hparams]\nlr = 0.1",
        algorithms=["ERM", "CORAL", "strong"],
    )
    found = [(run.spec.hparams["lr"], run.spec.hparams.get("mmd_gamma")) for run in plan.runs()]
    assert found == [(0.1, None), (0.2, 2), (0.2, 9)]


def test_candidates_that_coincide_are_trained_once():
    assert len(ids(plan_of("[hparams]\nlr = 0.1", candidates=20))) == 1


def test_only_the_runs_that_the_rules_need_are_planned():
    assert len(ids(plan_of(targets=None, rules=["training-domain", "oracle"]))) == 4
    runs = list(plan_of(targets=None, rules=["leave-one-domain-out"]).runs())
    assert [len(run.spec.held_out) for run in runs] == [1] * 4 + [2] * math.comb(4, 2)
    assert [run.extra_for for run in runs] == [()] * 4 + [("leave-one-domain-out",)] * 6


def test_a_run_that_is_one_targets_main_and_anothers_extra_is_a_main_run():
    plan = plan_of(targets=["north", ["north", "east"]], rules=["leave-one-domain-out"])
    [shared] = [run for run in plan.runs() if run.spec.held_out == ("east", "north")]
    assert shared.extra_for == ()


def test_each_dataset_takes_the_targets_that_it_has():
    plan = plan_of(datasets=["Blobs", "MNISTR"], targets=["m0", "west"])
    assert [(run.dataset.label, run.spec.held_out) for run in plan.runs()] == [
        ("Blobs", ("west",)),
        ("MNISTR", ("M0",)),
    ]


def test_a_dataset_may_draw_its_targets_per_trial():
    plan = plan_of(datasets=["Drawn"], targets=None, trials=2)
    assert [run.spec.held_out for run in plan.runs()] == [("east", "north"), ("east", "south")]


def test_runs_come_by_trial_and_then_candidate():
    plan = plan_of(algorithms=["ERM", "CORAL"], targets=None, trials=2, candidates=3)
    order = [(run.spec.trial, run.candidate) for run in plan.runs()]
    assert order == sorted(order)
    assert len(set(order)) == 6


def test_a_stored_plan_expands_to_the_same_runs():
    plan = plan_of(algorithms=["Picky"], rules=["TwoFolds"], trials=2, candidates=3)
    assert ids(Plan.model_validate_json(plan.model_dump_json())) == ids(plan)


def test_runs_that_would_end_inside_their_warm_up_are_flagged():
    warnings = []
    plan_of("[hparams]\nwarmup_steps = [11, 12, 500]", algorithms=["Picky"], warn=warnings.append)
    [warning] = warnings
    assert "Picky on Blobs: 2 of 3 settings would end inside the warm-up" in warning


FILE_BACKBONE = """
from pathlib import Path
import dgbench as dg
class Loaded(dg.Backbone):
    class Options(dg.Options):
        source: str | Path = "hub"
        files: list[Path] = []
        frozen: frozenset[int] = frozenset()
    def build(self): ...
"""


def test_every_kind_of_backbone_option_enters_the_id_by_its_meaning():
    Path("net.py").write_text(FILE_BACKBONE)
    Path("folder").mkdir()
    for name, content in {"a": "1", "same": "1", "b": "2", "folder/c": "3"}.items():
        Path(name).write_text(content)

    def id_with(line):
        keys = {"backbone": "Loaded", "plugins": [str(TOYS), "net.py"]}
        return ids(plan_of(f"[backbone_options]\n{line}", **keys))[0]

    distinct = ["", "source = 'other'", "files = ['a']", "files = ['b']", "files = ['folder']"]
    assert len(set(map(id_with, distinct))) == len(distinct)
    assert id_with("files = ['a']") == id_with("files = ['same']")
    assert id_with("frozen = [0, 8]") == id_with("frozen = [8, 0]")  # they collide in a set


def test_each_backbone_takes_the_options_that_it_has():
    plan = plan_of("[backbone_options]\nwidth = 7", datasets=["Blobs", "MNISTR"], targets=None)
    assert [dataset.backbone.options.get("width") for dataset in plan.datasets] == [7, None]
