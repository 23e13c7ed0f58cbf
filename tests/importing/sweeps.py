"""Writes small sweeps in DomainBed's format, and reads their scores back."""

import itertools
import json
from pathlib import Path

import dgbench as dg

_numbers = itertools.count()


def records(
    accuracies=None,
    held_out=(0,),
    candidate=0,
    trial=0,
    at=(0, 100, 200),
    domains=3,
    resolved=None,
    logged=None,
    **args,
):
    """`accuracies` maps such keys as "1_out" to a value, or one for each step. The rest are 0.5."""
    args = {
        "algorithm": "ERM",
        "dataset": "Toy",
        "test_envs": list(held_out),
        "hparams_seed": candidate,
        "trial_seed": trial,
        "seed": 0,
        "steps": None,
        "checkpoint_freq": None,
        "hparams": None,
        "holdout_fraction": 0.2,
        "data_dir": "data",
    } | args
    hparams = {"lr": 0.001 * (candidate + 1)} | json.loads(args["hparams"] or "{}")
    lines = []
    for position, step in enumerate(at):
        record = {"args": args, "hparams": hparams | (resolved or {}), "step": step}
        record |= {"step_time": 0.5, "loss": 1.0} | (logged or {})
        for domain, part in itertools.product(range(domains), ("in", "out")):
            value = (accuracies or {}).get(f"{domain}_{part}", 0.5)
            value = value[position] if isinstance(value, list) else value
            record[f"env{domain}_{part}_acc"] = value
        lines.append(json.dumps(record, sort_keys=True) + "\n")
    return lines


def write(lines, done=True, sweep="sweep"):
    folder = Path(sweep, f"run{next(_numbers):06}")
    folder.mkdir(parents=True)
    (folder / "results.jsonl").write_text("".join(lines), encoding="utf-8", newline="")
    if done:
        (folder / "done").write_text("done")
    return folder


def run(*arguments, done=True, sweep="sweep", **keys):
    return write(records(*arguments, **keys), done, sweep)


def scores(rule="training-domain", by="target", name="old"):
    """For a sweep in which `by` tells the scores apart. A hole is None."""
    frame = dg.read_sweep(name, rules=rule).scores
    assert frame[by].is_unique
    return {key: v if v == v else None for key, v in zip(frame[by], frame["value"], strict=True)}
