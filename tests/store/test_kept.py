"""Kept files: what a run writes, when it trains again for them, and how they are used."""

import io
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from PIL import Image

import dgbench as dg
from dgbench.launch import room
from dgbench.launch.prepare import prepare
from dgbench.planning import keeping
from dgbench.store import Store
from dgbench.store.kept import Listing, NewFiles, NotKeptError
from dgbench.store.owed import as_seen_by
from dgbench.training.run_builder import RunBuilder
from dgbench.training.trainer import Trainer
from tests.helpers import finish, hierarchy_table, plan_of, train_into, write_sweep
from tests.launch.test_worker import _harmless, launch_of, work  # noqa: F401
from tests.toys import Blobs

BOTH = ["predictions", "weights"]
FAST = "[hparams]\nlr = 0.05\n"
CPU = torch.device("cpu")


def launch(store, plan):
    """Returns the ids of the runs that a worker trained."""
    prepare(plan, store, (), lambda _: None)
    return [e.run_id for e in work(store, launch_of(store, plan)) if e.kind in ("done", "diverged")]


def listing_of(store, run):
    return Listing.of(store.runs.result(run.id).provenance)


def paths_of(store, run):
    return [store.kept.path(file) for file in listing_of(store, run).files(run.id)]


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)


def source_accuracies(result):
    rows = [i for i, (domain, _) in enumerate(result.splits) if domain != "north"]
    return (result.sums["correct"].sum(-1) / result.sums["examples"].sum(-1))[rows].mean(0).round(9)


def test_the_weights_are_those_of_the_best_step_and_give_the_kept_predictions(store):
    plan = plan_of(FAST, keep=BOTH, steps=30, eval_every=3, rules=["training-domain", "oracle"])
    train_into(store, plan)
    [run] = plan.runs()
    result = store.runs.result(run.id)
    best = result.steps[source_accuracies(result).argmax()]
    assert best != 30
    assert set(listing_of(store, run).weights) == {best, 30}
    for step in (best, 30):
        network = RunBuilder(plan, CPU).trainer(run).algorithm.eval()
        network.load_state_dict(safetensors.torch.load(store.kept.weights(run.id, result, step)))
        frame = dg.read_sweep("toy").predictions(run.id[:8], step=step)
        assert list(frame.groupby("domain", sort=False).size()) == [60, 9, 10, 16]
        for domain, lines in frame.groupby("domain"):
            examples = Blobs(Blobs.Options(), Path()).examples(domain, 0)
            rows = lines["example"].to_numpy()
            p = network(torch.tensor(examples.x[rows]).float()).softmax(1).detach().numpy()
            np.testing.assert_allclose(lines[["p_cat", "p_dog", "p_eel"]], p, atol=1e-5)
            assert list(lines["label"]) == [Blobs.classes[y] for y in examples.y[rows]]
    sweep = dg.read_sweep("toy")
    scored = sweep.predictions(run.id).query("split == 'in'")
    assert (scored["label"] == scored["prediction"]).mean() == sweep.scores["value"][0]


def test_keeping_changes_neither_id_nor_figures_and_the_targets_labels_choose_no_weights():
    stores, runs = [Store(name) for name in "abc"], []
    tables = [FAST, FAST, f"{FAST}[dataset.Blobs]\nscramble = 'north'"]
    for store, table, keep in zip(stores, tables, [[], BOTH, BOTH], strict=True):
        train_into(store, plan := plan_of(table, keep=keep))
        runs += plan.runs()
    first, second = (stores[i].runs.result(runs[0].id) for i in (0, 1))
    np.testing.assert_array_equal(first.sums["loss"], second.sums["loss"])
    assert not (stores[0].root / "kept").exists()
    assert listing_of(stores[1], runs[1]).weights == listing_of(stores[2], runs[2]).weights


def test_runs_that_share_updates_or_resume_keep_the_files_that_they_keep_alone(store):
    table = f"{FAST}[hparams.SMA]\nsma_start_iter = 1"
    plan = plan_of(table, algorithms=["ERM", "SMA"], keep=BOTH, eval_every=1, patience=4)
    launch(store, plan)
    train_into(alone := Store("alone"), plan)
    erm, sma = plan.runs()
    assert store.runs.result(erm.id).provenance["trained_with"] == [sma.id]
    assert listing_of(store, erm).predictions != listing_of(store, sma).predictions
    builder = RunBuilder(plan, CPU)
    for run in (erm, sma):
        assert listing_of(store, run) == listing_of(alone, run)
        first, file = builder.trainer(run, builder.wishes(run)), io.BytesIO()
        for _ in range(4):
            first.advance()
        first.save(file)
        second = builder.trainer(run, builder.wishes(run))
        second.restore(io.BytesIO(file.getvalue()))
        result = finish(second)
        listed, _ = second.files().listed_in(result, run.id)
        assert Listing.of(listed.provenance) == listing_of(alone, run)


@pytest.mark.parametrize("keep", [["predictions"], ["weights"], None])
def test_a_checkpoint_without_the_files_is_used_unless_they_are_needed(store, keep):
    plan = plan_of(keep=keep)
    [run] = plan.runs()
    builder = RunBuilder(plan, CPU)
    trainer = builder.trainer(run)
    for _ in range(9):
        trainer.advance()
    with store.claims.acquire(run.id) as claim, claim.writing_checkpoint() as file:
        trainer.save(file, builder.plugins.provenance(run))
    launch(store, plan)
    assert store.runs.result(run.id).provenance["resumed_at"] == ([] if keep else [9])
    assert len(paths_of(store, run)) == len(keep or [])


def test_only_small_predictions_are_kept_unasked_and_no_run_trains_again_for_them(
    store, monkeypatch
):
    # 95 examples are evaluated 3 times on 3 classes, and each has a position and a label.
    for name, limit in [("SMALL_RUN_BYTES", 95 * (36 + 16)), ("SMALL_SWEEP_BYTES", 2 * 95 * 52)]:
        for spare in (0, 1):
            with monkeypatch.context() as patch:
                patch.setattr(keeping, name, limit - spare)
                launch(own := Store(f"{name}-{spare}"), plan := plan_of(trials=2))
            assert len(paths_of(own, next(plan.runs()))) == 1 - spare
    plan = plan_of(trials=2)
    assert launch(own, plan) == []
    with pytest.raises(NotKeptError, match=r'with keep = \["predictions"\]'):
        dg.read_sweep("toy", own.root).predictions(next(plan.runs()).id)
    monkeypatch.setattr("dgbench.store.run_claims.free_bytes", lambda _: 100_000)
    launch(store, plan)
    assert not paths_of(store, next(plan.runs()))


def test_a_run_trains_again_for_its_files_and_keeps_its_result_until_then(dgbench, store):
    launch(store, plan_of(algorithms=["ERM", "Plain"]))
    table = dgbench("table", "toy").stdout
    row = "[algorithm.ERM]\nbase = 'ERM'\nkeep = ['Weights']"
    plan = plan_of(row, algorithms=["ERM", "Plain"])
    lines = dgbench("sweep", "plan", "toy.toml").stdout.splitlines()
    assert lines[0].startswith("1 finished run of ERM will be trained again, for lack of kept weig")
    assert any(line.startswith("toy: 2 runs, 1 done, 1 ") for line in lines)
    [run] = prepare(plan, store, (), print).runs
    assert "1 done, 0 running, 1 pending" in dgbench("sweep", "status", "toy").stdout
    assert dgbench("table", "toy").stdout == table
    assert launch(store, plan) == [run.id]
    assert dgbench("table", "toy").stdout == table
    assert len(list(store.runs.replaced.iterdir())) == 1
    assert launch(store, plan) == []
    other = plan_of(keep=["weights"], select_metric="balanced-accuracy")
    assert launch(store, other) == [run.id]
    assert launch(store, plan) == launch(store, other) == launch(store, plan_of(keep=BOTH)) == []


def test_a_run_that_two_rows_share_keeps_what_either_needs():
    tables = "[algorithm.Mine]\nbase = 'ERM'\nkeep = ['weights']\n[hparams.Mine]\nlr = 0.1\n"
    plan = plan_of(f"{tables}[hparams.ERM]\nlr = [0.1, 0.2]", algorithms=["ERM", "Mine"])
    lrs = {run.spec.hparams["lr"]: run.keep for run in plan.runs()}
    assert lrs == {0.1: ("weights",), 0.2: ()}


def test_a_failure_while_training_again_loses_neither_result_nor_checkpoint(
    dgbench, store, monkeypatch
):
    monkeypatch.setenv("TOY_CURE", "cure")
    Path("cure").touch()
    launch(store, plain := plan_of(algorithms=["Faulty"], keep=[]))
    Path("cure").unlink()
    plan = plan_of(algorithms=["Faulty"], keep=BOTH, checkpoint_seconds=0)
    [run] = plan.runs()
    assert launch(store, plan) == []
    assert (store.runs.state(run.id), as_seen_by(plan, store).runs.state(run.id)) == (
        "done",
        "failed",
    )
    assert "the toy broke" in dgbench("sweep", "logs", "toy").stdout
    assert launch(store, plain) == []
    dgbench("store", "prune", "--yes")
    Path("cure").touch()
    assert launch(store, plan) == [run.id]
    assert store.runs.result(run.id).provenance["resumed_at"] == [6]
    assert not store.claims.begun()


def test_a_run_with_no_checkpoint_to_select_is_not_trained_again(store):
    plan = plan_of("[hparams]\nhow = 'nan'\nat = 1", algorithms=["Faulty"], keep=BOTH)
    [run_id] = launch(store, plan)
    assert launch(store, plan) == []
    with pytest.raises(dg.InputError, match="no checkpoint to select"):
        dg.read_sweep("toy").predictions(run_id)


@pytest.mark.parametrize("harm", [flip_a_bit, Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_missing_or_damaged_file_is_never_read_and_is_made_again(store, harm):
    launch(store, plan := plan_of(keep=BOTH))
    [run] = plan.runs()
    for path in paths_of(store, run):
        content = path.read_bytes()
        harm(path)
        with pytest.raises(NotKeptError, match=r"is (damaged|missing)"):
            [store.kept.read(file) for file in listing_of(store, run).files(run.id)]
        assert launch(Store(), plan) == [run.id]
        assert path.read_bytes() == content


def test_a_launch_says_before_it_starts_that_the_files_do_not_fit(dgbench, store, monkeypatch):
    plan = plan_of(keep=BOTH, trials=2)
    size = room.kept_bytes(plan, list(plan.runs()))
    train_into(other := Store("other"), plan)
    for kind in BOTH:
        real = sum(file.stat().st_size for file in other.root.glob(f"kept/*/*.{kind}*"))
        assert 0 < real - getattr(size, kind) < 2 * 2000  # the headers
    monkeypatch.setattr(room, "free_bytes", lambda _: size.weights)
    assert "of weights and" in dgbench("sweep", "launch", "toy.toml", exits=2).stderr
    monkeypatch.setattr(room, "MAX_PREDICTION_BYTES", 1000)
    assert "evaluate less often" in dgbench("sweep", "launch", "toy.toml", exits=2).stderr
    assert not store.exists()
    write_sweep(keep=["weigths"])
    assert "'weights'" in dgbench("sweep", "plan", "toy.toml", exits=2).stderr


def test_examples_are_named_by_their_rows_and_files(store):
    rows = [f"{'ba'[i % 2]},{'yn'[i // 2 % 2]},{i}" for i in range(20)]
    Path("t.csv").write_text("\n".join(["A title", "site,ill,x", *rows[:5], "", *rows[5:]]))
    for i in range(20):
        (folder := Path("photos", "ba"[i % 2], "yn"[i // 2 % 2])).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (i, 0, 0)).save(folder / f"{i}.png")
    np.savez("a.npz", x=np.arange(20.0)[:, None], y=[*"yynn"] * 5, domain=[*"ba"] * 10)
    tables = """
        dataset.t = { kind = "table", path = "t.csv", label = "ill", domain = "site" }
        dataset.p = { kind = "image-folder", path = "photos", size = 8 }
        dataset.a = { kind = "arrays", path = "a.npz" }
    """
    plan = plan_of(tables, datasets=[*"tpa"], targets=["a"], backbone="mlp", steps=1)
    train_into(store, plan)
    names = {
        "t": lambda i: i + 3 + (i >= 5),
        "p": lambda i: f"a/{'yn'[i // 2 % 2]}/{i}.png",
        "a": lambda i: i,
    }
    for run in plan.runs():
        target = dg.read_sweep("toy").predictions(run.id).query("domain == 'a'")
        expected = {names[run.dataset.label](i): "yn"[i // 2 % 2] for i in range(1, 20, 2)}
        assert dict(zip(target["example"], target["label"], strict=True)) == expected


def test_a_coarse_domain_is_labelled_by_groups_and_a_wrong_step_is_refused(store):
    train_into(store, plan := plan_of(hierarchy_table()))
    [run], sweep = plan.runs(), dg.read_sweep("toy")
    west = sweep.predictions(run.id, logits=True).query("domain == 'west'")
    assert list(west["label"]) == [["furry", "furry", "slimy"][i % 3] for i in west["example"]]
    odds = np.exp(west["logit_cat"] - west["logit_eel"])
    pd.testing.assert_series_equal(odds, west["p_cat"] / west["p_eel"])
    with pytest.raises(dg.InputError, match="evaluated at 4, 8, 12, and not at 5"):
        sweep.predictions(run.id, step=5)


@pytest.mark.parametrize("algorithm", ["ERM", "SMA"])
def test_export_takes_kept_weights_and_trains_only_without_them(
    dgbench, store, monkeypatch, algorithm
):
    table = FAST + "sma_start_iter = 1" * (algorithm == "SMA")
    train_into(store, plan := plan_of(table, algorithms=[algorithm], keep=BOTH, candidates=2))
    sweep, run = dg.read_sweep("toy"), list(plan.runs())[-1]
    x = Blobs(Blobs.Options(), Path()).examples("north", 0).x

    def assert_is_model_of(file, *which):
        kept = sweep.predictions(*which).query("domain == 'north'").sort_values("example")
        np.testing.assert_allclose(
            dg.load_model(file).predict(x)["p_cat"], kept["p_cat"], atol=1e-5
        )

    with monkeypatch.context() as patch:
        patch.delattr(Trainer, "advance")
        assert "with no training" in dgbench("export", "toy").stderr
        assert_is_model_of("toy.safetensors", sweep.selections["run"][0])
        assert_is_model_of(sweep.export("run", run=run.id[:6]), run.id)
    step = min({4, 8, 12} - set(listing_of(store, run).weights))
    assert (
        "same score" in dgbench("export", "toy", "--run", run.id, "--step", step, "--force").stderr
    )
    assert_is_model_of("toy.safetensors", run.id, step)
    flip_a_bit(paths_of(store, run)[1])
    assert "is damaged" in dgbench("export", "toy", "--run", run.id, "--force").stderr
    assert_is_model_of("toy.safetensors", run.id)
    for flags in (["--step", 4], ["--run", run.id, "--final"], ["--run", run.id, "--step", 5]):
        dgbench("export", "toy", "--force", *flags, exits=2)


def test_export_distrusts_weights_that_do_not_give_the_recorded_losses(dgbench, store):
    train_into(store, plan := plan_of(keep=BOTH))
    [run] = plan.runs()
    result, best = store.runs.result(run.id), listing_of(store, run).best
    weights = safetensors.numpy.load(store.kept.weights(run.id, result, best["accuracy"]))
    other = safetensors.numpy.save({name: 2 * each for name, each in weights.items()})
    with store.claims.acquire(run.id) as claim:
        claim.finish(result, NewFiles(weights={best["accuracy"]: other}, best=best))
    said = dgbench("export", "toy").stderr
    assert "so they were not used" in said
    assert "Trained again, it has the same score." in said


def test_prune_takes_only_the_kept_files_that_nothing_needs(dgbench, store):
    launch(store, plan := plan_of(keep=BOTH))
    predictions, weights = paths_of(store, run := next(plan.runs()))
    stray = weights.with_name(f"{run.id}.weights-4.{'0' * 16}.safetensors")
    stray.write_bytes(b"of a worker that was killed before it wrote its result")
    assert "weights that a sweep asks for" in dgbench("store", "du").stdout
    dgbench("store", "prune", "--yes", "--kept", "weights", "--kept", "predictions")
    assert set(store.root.glob("kept/*/*")) == {predictions, weights}
    launch(store, plan_of())
    assert "--kept weights deletes" in dgbench("store", "prune", "--yes").stderr
    dgbench("store", "prune", "--yes", "--kept", "weights")
    assert set(store.root.glob("kept/*/*")) == {predictions}
    dgbench("store", "prune", "--yes", "--forget", "toy", "--unused")
    assert not list(store.root.glob("kept/*/*"))


def test_kept_files_travel_with_their_own_result(dgbench, store):
    train_into(store, plan := plan_of(keep=BOTH))
    [run] = plan.runs()
    assert "--kept weights adds them" in dgbench("store", "pack", "toy", "--out", "bare.zip").stderr
    dg.read_sweep("toy").pack("full.zip", kept=BOTH)
    assert dg.merge_store("bare.zip", "theirs").kept_files == 0
    assert dg.read_sweep("toy", "theirs").status()["done"] == 1
    with pytest.raises(NotKeptError, match="--kept predictions"):
        dg.read_sweep("toy", "theirs").predictions(run.id)
    merged = dg.merge_store("full.zip", "theirs")
    assert (merged.taken, merged.kept_files) == (0, 2)
    frames = [dg.read_sweep("toy", each).predictions(run.id) for each in ("theirs", store.root)]
    pd.testing.assert_frame_equal(*frames)

    train_into(poorer := Store("poorer"), plan_of())
    assert dg.merge_store(poorer.root).taken == 0
    merged = dg.merge_store(store.root, poorer.root)
    assert (merged.taken, merged.replaced, merged.declined, merged.already_here) == (1, 1, 0, 0)
    assert launch(poorer, plan) == []
    assert dg.merge_store(store.root, poorer.root).kept_files == 0


@pytest.mark.parametrize("fault", ["flipped", "unlisted", "no tensors", "wrong steps", "bad path"])
def test_a_bad_kept_file_in_a_pack_is_left_out(dgbench, store, fault):
    train_into(store, plan := plan_of(keep=BOTH))
    [run] = plan.runs()
    result = store.runs.result(run.id)
    files = {"no tensors": NewFiles(weights={4: b"text"})}
    files["wrong steps"] = NewFiles(predictions=store.kept.predictions(run.id, result))
    if fault in files:
        shorter = {name: each[:, :2] for name, each in result.sums.items()}
        with store.claims.acquire(run.id) as claim:
            claim.finish(replace(result, steps=[4, 8], sums=shorter), files[fault])
    dg.read_sweep("toy").pack("sound.zip", kept="weights" if fault == "no tensors" else BOTH[0])
    with zipfile.ZipFile("sound.zip") as sound, zipfile.ZipFile("bad.zip", "w") as bad:
        for name in sound.namelist():
            content = sound.read(name)
            if name.startswith("kept/"):
                content = content[:-1] + b"!" if fault == "flipped" else content
                name = name.replace("predictions", "weights-4") if fault == "unlisted" else name
                name = f"kept/../{name}" if fault == "bad path" else name
            bad.writestr(name, content)
    if fault == "bad path":
        dgbench("store", "merge", "bad.zip", "--store", "theirs", exits=2)
    else:
        said = dgbench("store", "merge", "bad.zip", "--store", "theirs").stdout
        assert said.startswith("Took 1 result; 1 bad file left out.")
    assert not Path("theirs/kept").exists()
