"""What refined runs predict, against NumPy and torch on their parents' kept files."""

import numpy as np
import pytest
import safetensors.numpy
import torch

from dgbench.store import Store
from dgbench.training.run_builder import RunBuilder
from tests.helpers import hierarchy_table, refine_into, train_into
from tests.refining.sweeps import logits_of, plan_of, run_of

SOURCES, TARGET = ("east", "south", "west"), ("north", "in")
FAST = "[hparams]\nwidth = 4\nlr = { log_uniform = [0.02, 0.3], default = 0.1 }\n"


def best_checkpoint(store, run):
    """Its mean accuracy on the sources, and its position among the steps."""
    splits = store.kept.predictions(run.id, store.runs.result(run.id)).splits
    outs = [splits[source, "out"] for source in SOURCES]
    scores = np.mean([(each.logits.argmax(2) == each.labels).mean(1) for each in outs], 0).round(9)
    return scores.max(), scores.argmax()


def test_weights_are_those_of_the_best_checkpoints(store):
    train_into(store, plan := plan_of({"M": "Mean", "C": "Centred"}, FAST))
    run, states = run_of(plan, "M"), []
    for parent in run.parents:
        step = (4, 8, 12)[best_checkpoint(store, parent)[1]]
        content = store.kept.weights(parent.id, store.runs.result(parent.id), step)
        states.append(safetensors.numpy.load(content))
    mean = {k[9:]: np.mean([each[k] for each in states], axis=0) for k in states[0]}
    data = RunBuilder(plan, torch.device("cpu")).trainer(run.parents[0]).run_data
    x = data.inputs(data.evaluated[TARGET]).numpy()
    hidden = np.tanh(x @ mean["stages.0.weight"].T + mean["stages.0.bias"])
    expected = hidden @ mean["head.weight"].T + mean["head.bias"]
    np.testing.assert_allclose(logits_of(store, run)[TARGET][0], expected, atol=1e-5)

    # A refinement of one model gets the best, and adapts to each split afresh.
    best = max(run.parents[::-1], key=lambda parent: best_checkpoint(store, parent)[0])
    for split, logits in logits_of(store, run_of(plan, "C")).items():
        own = logits_of(store, best)[split][best_checkpoint(store, best)[1]]
        np.testing.assert_allclose(logits[0], own - own.mean(axis=0), atol=1e-5)


def test_a_refinement_is_not_validated_on_rows_that_it_was_fitted_on(store):
    train_into(store, plan := plan_of({"B": "ByHeart"}, candidates=1))
    for logits in logits_of(store, run_of(plan, "B")).values():
        assert not logits.argmax(axis=2).any()


def test_the_targets_labels_change_no_prediction(store):
    rows = {"E": "ensemble", "P": ["Prior", "ensemble"], "C": ["Mean", "Centred"], "B": "ByHeart"}
    found = []
    for scrambled in ("", "north"):
        plan = plan_of(rows, f"{FAST}[dataset.Blobs]\nscramble = '{scrambled}'", candidates=2)
        train_into(store, plan)
        found.append([run for run in plan.runs() if run.parents])
    assert len(found[0]) == 5
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_equal(logits_of(store, ours), logits_of(store, theirs))
        first, second = (store.runs.result(run.id).by_split()[TARGET] for run in (ours, theirs))
        assert (first["loss"] != second["loss"]).any()


def test_kept_predictions_give_what_the_networks_give_without_any_data(store, monkeypatch):
    tables = FAST + hierarchy_table()
    plan = plan_of(
        {"E": "ensemble", "W": ["OnFeatures", "ensemble"]}, tables, score_histograms=True
    )
    train_into(store, plan)
    store.runs.path((run := run_of(plan, "E")).id, "done").unlink()
    monkeypatch.delattr(RunBuilder, "load_data")
    assert refine_into(store, run, RunBuilder(plan, torch.device("cpu"))).kind == "done"
    looked_up, computed = (store.runs.result(run_of(plan, label).id).sums for label in "EW")
    assert looked_up.keys() == computed.keys() > {"group_correct", "positive_scores"}
    for name, sums in computed.items():
        np.testing.assert_allclose(looked_up[name], sums, atol=1e-4, err_msg=name)


@pytest.mark.parametrize(
    ("refine", "base", "cause"),
    [
        ("Drifting", "ERM", "has to set `uses_target_inputs = True`"),
        ("Prior", "Stateful", "the kept weights of Stateful do not give its predictions"),
    ],
)
def test_a_model_that_is_not_what_it_seems_fails(refine, base, cause):
    train_into(store := Store("own"), plan := plan_of({"R": refine}, FAST, base=base, candidates=1))
    assert cause in store.runs.failure(run_of(plan, "R").id).error
