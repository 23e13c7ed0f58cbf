from pathlib import Path

import numpy as np
import pytest
import torch

from dgbench import InputError
from dgbench.store.results import Result
from dgbench.training.evaluation.probe import Sample, held_out_accuracy
from tests.helpers import assert_same_evaluations, finish, interrupted_at, plan_of, trainer_of

PROBE = {"probe": True, "probe_steps": 200}
# The input is the class, the domain and noise. Each algorithm shows the probe one of them.
PLUGIN = """
import numpy as np
import torch.nn.functional as F
import dgbench as dg

class Telling(dg.Dataset):
    domains, classes, input_shape = ("a", "b", "north"), ("x", "y"), (22,)
    backbone, steps, eval_every, stratify = "mlp", 2, 2, True

    def examples(self, domain, trial):
        d = self.domains.index(domain)
        y = np.repeat([0, 1], [[400, 100], [100, 400], [5, 5]][d])
        noise = np.random.default_rng(d).normal(size=(len(y), 20))
        return dg.Examples(np.column_stack([y, np.full(len(y), d), noise]), y)

class Shows(dg.Algorithm):
    space = {"what": "class"}

    def loss(self, batch):
        return F.cross_entropy(self(batch.x), batch.y)

    def probed_features(self, x):
        return {"class": x[:, :1], "domain": x[:, 1:2], "noise": x[:, 2:]}[self.hparams["what"]]
"""


@pytest.mark.parametrize(
    ("what", "expected", "within"), [("domain", 1, 0), ("class", 0.8, 0), ("noise", 0.5, 0.1)]
)
def test_it_finds_what_the_features_tell_and_nothing_that_it_memorised(what, expected, within):
    Path("telling.py").write_text(PLUGIN)
    keys = {"algorithms": ["Shows"], "datasets": ["Telling"], "plugins": ["telling.py"]}
    probe = finish(
        trainer_of(f"[hparams]\nwhat = '{what}'", **keys, probe=True, probe_steps=600)
    ).probe
    assert probe.accuracy == pytest.approx(expected, abs=within)
    assert probe.floor == 0.8


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_shrinking_or_inflating_features_hides_nothing(scale):
    torch.manual_seed(0)
    d = torch.arange(100) % 2
    x = scale * torch.stack([d + 0.05 * torch.randn(100), torch.zeros(100)], dim=1)
    every = Sample(x, d, np.arange(100))
    assert (
        held_out_accuracy(every.where(every.items < 80), every.where(every.items >= 80), 100) == 1
    )


@pytest.mark.parametrize("shared", [False, True])
def test_noise_or_shared_items_do_not_pull_it_below_the_floor(shared):
    # Class 0 is twice as common in domain 0, and class 1 in domain 1: the floor is 2/3.
    torch.manual_seed(0)
    np.random.seed(0)
    counts = {(0, 0): 1000, (0, 1): 500, (1, 0): 500, (1, 1): 1000}
    d, y, rank = np.array([(*cell, i) for cell, n in counts.items() for i in range(n)]).T
    items = 1000 * y + rank if shared else np.arange(3000)
    x = torch.cat([torch.tensor(y)[:, None].expand(-1, 5), torch.randn(3000, 20)[items]], dim=1)
    every, out = Sample(x, torch.tensor(d), items), np.random.rand(3000) < 0.2
    accuracy = held_out_accuracy(every.where(~out), every.where(out), 2000)
    assert accuracy == pytest.approx((d == y)[out].mean(), abs=0.04)


def test_mnistr_says_which_rows_show_the_same_digit():
    data = trainer_of(datasets=["BMNISTR-1"], targets=["M0"]).run_data
    digits, views = np.unique(data.items, return_counts=True)
    assert len(digits) == 1000
    assert (views == 6).sum() == 5 * 100 + 5 * 25
    assert (data.labels == data.items // 100).all()


def test_it_changes_no_evaluation_survives_a_resume_and_is_stored():
    plain, probed = finish(trainer_of()), finish(trainer_of(**PROBE))
    assert_same_evaluations(plain, probed)
    assert plain.probe is None
    assert finish(interrupted_at(11, **PROBE)).probe == probed.probe is not None
    assert Result.decode(probed.encode()).probe == probed.probe


def test_it_enters_the_id_only_when_it_is_on():
    warnings = []
    plans = plan_of(), plan_of(probe_steps=5, warn=warnings.append), plan_of(**PROBE)
    plain, off, on = (next(plan.runs()).id for plan in plans)
    assert plain == off != on
    assert warnings == ["probe_steps has no effect without probe = true"]


def test_an_algorithm_whose_features_are_unknown_is_refused():
    with pytest.raises(InputError, match="Stateful overrides `forward`"):
        plan_of(algorithms=["Stateful"], **PROBE)
