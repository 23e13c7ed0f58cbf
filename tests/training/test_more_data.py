"""The target's unlabelled inputs, and the pass over the training rows."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch

import dgbench as dg
from tests.helpers import TOYS, code_blocks, finish, plan_of, trainer_of
from tests.training import slopes

SAMPLERS = ["per-domain", "class-balanced", "pooled", "full"]
ADAPTING = ["CORAL-UDA", "DANN-UDA"]


def points(x):
    return set(map(tuple, x.tolist()))


def weights(trainer):
    finish(trainer)
    return torch.nn.utils.parameters_to_vector(trainer.algorithm.parameters())


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_the_unlabelled_rows_are_the_targets_that_are_not_scored(sampler):
    keys = {"sampler": sampler, "targets": [["north", "west"]]}
    data, plain = (trainer_of(algorithms=[name], **keys).run_data for name in ("CORAL-UDA", "ERM"))
    seen = [set(), set()]
    for _ in range(60):
        batch, of_erm = data.draw("main"), plain.draw("main")
        assert batch.x.equal(of_erm.x)
        assert of_erm.target is None
        assert not hasattr(batch.target, "y")
        for domain, x in zip(
            batch.target.present, batch.target.by_domain(batch.target.x), strict=True
        ):
            seen[domain] |= points(x)
    for name, size, found in zip(["north", "west"], [12, 16], seen, strict=True):
        assert len(found) == size
        assert found == points(data.inputs(data.evaluated[name, "out"]))
        assert not found & points(data.inputs(data.evaluated[name, "in"]))


@pytest.mark.parametrize("sampler", SAMPLERS[:2])
@pytest.mark.parametrize("name", ADAPTING)
def test_the_targets_inputs_reach_training_and_its_labels_do_not(name, sampler):
    def trained(options=""):
        return weights(
            trainer_of(f"[dataset.Blobs]\n{options}", algorithms=[name], sampler=sampler)
        )

    assert trained().equal(trained("scramble = 'north'"))
    assert not trained().equal(trained("sizes = [61, 45, 50, 80]"))


def test_scoring_the_whole_target_is_refused():
    with pytest.raises(dg.InputError, match=r'DANN-UDA .* set score_target = "split"'):
        plan_of(algorithms=["ERM", "DANN-UDA"], score_target="whole")


def test_a_domainbed_class_gets_the_unlabelled_inputs_if_its_adapter_asks():
    Path("old.py").write_text(
        "from dgbench_plugins.toolkit import domainbed\n"
        "class _Old(domainbed.ERM):\n"
        "    def update(self, minibatches, unlabeled=None):\n"
        "        self.shapes = unlabeled and [tuple(x.shape) for x in unlabeled]\n"
        "class Blind(domainbed.Adapter): wraps = _Old\n"
        "class Adapting(Blind): uses_target_inputs = True\n"
    )
    for name, shapes in [("Blind", None), ("Adapting", [(8, 2)])]:
        trainer = trainer_of(algorithms=[name], plugins=[str(TOYS), "old.py"])
        trainer.advance()
        assert trainer.algorithm.wrapped.shapes == shapes


def test_the_pages_method_is_short_and_runs_and_is_marked(dgbench, store):
    [sweep], [code] = (code_blocks("docs/adaptation.md", x) for x in ("toml", "python"))
    assert len(code.splitlines()) < 30
    Path("target_entropy.py").write_text(code)
    Path("page.toml").write_text(sweep)
    assert len(dgbench.json("sweep", "plan", "page.toml")) == 5 * 3 * 20
    keys = {"algorithms": ["ERM", "TargetEntropy"], "plugins": [str(TOYS), "target_entropy.py"]}
    tables = "[hparams]\nlr = 0.01\nstrength = [0.0, 1.0]"
    plan = plan_of(tables, steps=60, eval_every=20, **keys)
    dgbench("sweep", "launch", "toy.toml")
    erm, without, with_it = (store.runs.result(r.id) for r in plan.runs())
    np.testing.assert_allclose(without.sums["loss"], erm.sums["loss"], rtol=1e-5)
    assert with_it.log[-1]["entropy"] < 0.7 * without.log[-1]["entropy"]
    table = dgbench("table", "toy").stdout
    assert re.search(r"\| TargetEntropy[^\s|]", table)
    assert re.search(r"TargetEntropy.*unlabelled", table)


@pytest.mark.parametrize("size", [1, 7, 140, 1000])
@pytest.mark.parametrize(
    "keys", [{}, {"datasets": ["Slopes"], "targets": ["2003"], "plugins": [slopes.__file__]}]
)
def test_the_pass_gives_each_row_as_batches_give_it(size, keys):
    data = trainer_of(**keys, sampler="full").run_data
    batches, whole = list(data.in_order(size)), data.draw("main")
    assert [len(each) for each in batches[:-1]] == [size] * ((len(whole) - 1) // size)
    assert whole.index.tolist() == list(range(data.task.n_examples))
    for field in ("x", "y", "domain", "index"):
        assert torch.cat([getattr(each, field) for each in batches]).equal(getattr(whole, field))
    for each in batches:
        assert each.sizes == tuple(each.domain.bincount(minlength=len(whole.sizes)).tolist())


def test_the_pass_has_to_be_declared():
    with pytest.raises(TypeError, match="ERM has to set `reads_training_rows = True`"):
        trainer_of().algorithm.training_rows()


@pytest.mark.verifies("JTT-Exact")
@pytest.mark.parametrize("sampler", SAMPLERS[:3])
def test_jtt_exact(sampler):
    """Its weights against the first network's errors, one row at a time; and its loss against the
    cross-entropy of data in which the errors are repeated."""
    tables = "[hparams]\njtt_lambda = 3\nfirst_stage_step_frac = 0.25"
    trainer = trainer_of(tables, algorithms=["JTT-Exact"], sampler=sampler)
    finish(trainer)
    jtt, [rows] = trainer.algorithm, trainer.run_data.in_order(1000)
    wrong = torch.stack([jtt.identifier(x[None]).argmax() for x in rows.x]) != rows.y
    assert 0 < wrong.sum() < len(rows)
    repeats = 1 + 2 * wrong
    cells = {"pooled": 0 * rows.y, "per-domain": rows.domain}.get(sampler, 3 * rows.domain + rows.y)
    mean = torch.stack([repeats[cells == each].float().mean() for each in cells.unique()]).mean()
    torch.testing.assert_close(jtt.row_weights, repeats / mean)
    if sampler == "pooled":
        x, y = (each.repeat_interleave(repeats, dim=0) for each in (rows.x, rows.y))
        torch.testing.assert_close(jtt.loss(rows), torch.nn.functional.cross_entropy(jtt(x), y))
