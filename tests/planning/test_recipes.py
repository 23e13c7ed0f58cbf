"""A row's own training settings: what it inherits, which runs it has, and what is refused."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

import dgbench as dg
from dgbench.errors import InputError
from dgbench.planning.planner import make_plan
from dgbench.planning.recipe_keys import RecipeKeys
from dgbench.planning.shared_updates import trainings
from dgbench.planning.spec import Schedule, Tuning
from dgbench.planning.sweep_file import read_origin
from tests import helpers
from tests.helpers import ROOT, TOYS, code_blocks
from tests.own_files import image_tree
from tests.plugins.test_standard_datasets import written

PLUGIN = """
from pathlib import Path
from torch import nn
import dgbench as dg
from tests import toys

class Ready(dg.Backbone):
    space = {"depth": dg.Choice([1, 2, 3], default=1)}

    class Options(dg.Options):
        model: str = "small"
        width: int = 4
        weights: Path | None = None

    @classmethod
    def is_pretrained(cls, options):
        return True

    @classmethod
    def is_pretrained_on_the_web(cls, options):
        return options.model == "web"

    def start_from_class_names(self, classes):
        nn.init.ones_(self.head.weight)

    def build(self):
        self.feature_dim = width = self.options.width
        self.stages = nn.Sequential(nn.Linear(2, width), nn.Tanh())
        self.head = nn.Linear(width, self.n_classes)

class Fixed(toys.Plain):
    fixed_optimizer = "adam"
    acts_only_on_features = True

class Ruled(toys.Blobs):
    protocols = {
        "paper": {"optimizer": "sgd", "Momentum": 0.9, "schedule": "cosine", "steps": 8},
        "features": {"backbone": "Ready", "frozen": True, "steps": 6},
        "odd": {"schedule": "steps"},
    }
"""


@pytest.fixture(autouse=True)
def _plugin():
    Path("ready.py").write_text(PLUGIN)


def plan_of(rows=(), tables=(), **keys):
    """Each row's base is ERM, unless it says otherwise."""
    rows = {label: {"base": "ERM"} | row for label, row in dict(rows).items()}
    inline = {key: keys.pop(key) for key in list(keys) if isinstance(keys[key], dict)}
    keys = {"algorithms": ["ERM", *rows], "plugins": [str(TOYS), "ready.py"]} | keys
    return helpers.plan_of(tomli_w.dumps({"algorithm": rows, **inline, **dict(tables)}), **keys)


def ids(plan, label):
    return [run.id for run in plan.own_runs([label])]


def row_of(plan, label):
    return next(row for row in plan.datasets[0].with_bases if row.label == label)


def recipe_of(plan, label):
    return plan.datasets[0].recipe_of(row_of(plan, label))


RECIPES = st.fixed_dictionaries(
    {},
    optional={
        "optimizer": st.sampled_from(["adam", "sgd"]),
        "momentum": st.sampled_from([0, 0.5, 0.9]),
        "schedule": st.sampled_from(["constant", "cosine"]),
        "warmup_steps": st.sampled_from([0, 2]),
        "steps": st.sampled_from([3, 12]),
        "eval_every": st.sampled_from([2, 100]),
        "patience": st.sampled_from([False, 1]),
        "precision": st.sampled_from(["fp32", "bf16"]),
        "sampler": st.just("pooled"),
        "compile": st.booleans(),
    },
)
NETWORKS = [
    {},
    {"backbone_options": {"width": 3}},
    {"backbone": "Ready/large", "tune": "head"},
    {"backbone": "Ready", "frozen": True},
]


@settings(max_examples=15)
@given(RECIPES, st.sampled_from(NETWORKS))
def test_a_row_has_the_runs_of_a_sweep_with_its_keys_and_changes_no_other(recipe, network):
    size = {"trials": 2, "candidates": 2}
    both, plain = plan_of({"own": recipe | network}, **size), plan_of(**size)
    assert ids(both, "own") == ids(plan_of(**recipe, **network, **size), "ERM")
    assert ids(both, "ERM") == ids(plain, "ERM")
    assert type(both).model_validate_json(both.model_dump_json()) == both


@pytest.mark.parametrize(("optimizer", "momentum"), [("sgd", 0), ("adamw", 0.9), ("rmsprop", 0)])
def test_a_default_that_is_spelt_out_changes_nothing(optimizer, momentum):
    defaults = {"schedule": "Constant", "warmup_steps": 0, "tune": "all", "augmentation": "none"}
    defaults |= {"momentum": momentum, "patience": False, "frozen": False, "backbone": "MLP"}
    plan = plan_of({"own": defaults}, optimizer=optimizer)
    assert row_of(plan, "own").recipe is None
    assert len(list(plan.runs())) == 1
    spelt, plain = (plan_of(optimizer=optimizer, **keys).datasets for keys in (defaults, {}))
    assert spelt == plain


def test_a_row_switches_off_what_the_sweep_sets():
    top = {"schedule": "cosine", "warmup_steps": 2, "patience": 1, "backbone": "Ready"}
    off = {"schedule": "constant", "warmup_steps": 0, "patience": False}
    plain = ids(plan_of(backbone="Ready"), "ERM")
    assert ids(plan_of({"own": off | {"tune": "all"}}, **top, tune="head"), "own") == plain
    assert ids(plan_of({"own": off | {"frozen": False}}, **top, frozen=True), "own") == plain
    plan = plan_of({"own": {"frozen": True}}, **top, tune="head")
    assert recipe_of(plan, "ERM").tuning == Tuning(part="head")
    assert ids(plan, "own") == ids(plan_of(**top, frozen=True), "ERM")


def test_momentum_stays_with_the_optimizer_that_is_named_beside_it():
    rows = {"adam": {"optimizer": "adam"}, "sgd": {"optimizer": "SGD"}}
    named = plan_of(rows, optimizer="sgd", momentum=0.5)
    assert [recipe_of(named, label).momentum for label in rows] == [None, 0.5]
    assert [recipe_of(plan_of(rows, momentum=0.5), label).momentum for label in rows] == [0.5, 0.5]


def test_another_network_inherits_options_but_not_the_model_or_its_files():
    Path("small.pt").write_text("weights")
    rows = {
        "wider": {"backbone_options": {"WIDTH": 9}},
        "same": {"backbone": "ready/tiny"},
        "large": {"backbone": "Ready/large"},
        "by option": {"backbone_options": {"model": "large"}},
        "mlp": {"backbone": "mlp"},
    }
    options = {"model": "tiny", "width": 7, "weights": "small.pt"}
    plan = plan_of(rows, backbone="Ready", backbone_options=options)
    found = {label: recipe_of(plan, label).backbone_options for label in rows}
    assert found["same"] == options | {"weights": str(Path("small.pt").absolute())}
    assert found["wider"] == found["same"] | {"width": 9}
    assert found["large"] == found["by option"] == {"model": "large", "width": 7, "weights": None}
    assert found["mlp"]["width"] == 7

    said = []
    rest = {"algorithms": ["large"], "backbone": "Ready", "warn": said.append}
    plan_of({"large": rows["large"]}, backbone_options={"weights": "small.pt"}, **rest)
    assert [each.split(":")[0] for each in said] == ["backbone_options.weights has no effect"]


def test_the_sweeps_own_recipe_need_not_work_if_no_row_has_it():
    rows = {"small": {"backbone": "Ready"}, "large": {"backbone": "Ready/large"}}
    plan = plan_of(rows, algorithms=list(rows), frozen=True)  # the dataset's MLP cannot be frozen
    assert plan.datasets[0].frozen.title == "Ready/small"
    assert [bool(row.recipe) for row in plan.datasets[0].algorithms] == [False, True]


def test_overrides_and_dicts_reach_a_row():
    overrides = ["algorithm.erm.Schedule=linear", "algorithm.ERM.warmup_steps=3"]
    plan = plan_of(overrides=overrides)
    assert recipe_of(plan, "ERM").schedule == Schedule(name="linear", warmup_steps=3)
    sweep = {"algorithms": ["ERM"], "datasets": ["Blobs"], "targets": ["north"], "plugins": [TOYS]}
    row = {"schedule": "linear", "warmup_steps": 3, "momentum": None}
    sweep |= {"trials": 1, "candidates": 1, "algorithm": {"ERM": row}}
    assert list(dg.plan_sweep(sweep)["run"]) == ids(plan, "ERM")
    with pytest.raises(InputError, match=r"with set=: algorithm\.ERM\.warmup_steps: a run on"):
        plan_of(overrides=["algorithm.ERM.warmup_steps=12"])


def test_an_override_that_a_row_wins_over_is_warned_of():
    plan = plan_of({"long": {"steps": 9}}, overrides=["Steps=2"], warn=(said := []).append)
    assert [recipe_of(plan, label).steps for label in ("ERM", "long")] == [2, 9]
    assert [each.partition("their own: ")[2] for each in said] == [
        "long. Set algorithm.long.Steps too"
    ]


def test_a_refined_row_takes_the_base_that_has_its_recipe():
    cosine, refine = {"schedule": "cosine"}, {"refine": "ensemble"}
    rows = {
        "cosine": cosine,
        "by keys": cosine | refine,
        "by name": {"base": "Cosine", "refine": "soup"},
        "as is": refine,
        "alone": {"schedule": "linear"} | refine,
    }
    plan = plan_of(rows, candidates=2)
    bases = [row_of(plan, label).trained.label for label in list(rows)[1:]]
    assert bases == ["cosine", "cosine", "ERM", "base of alone"]
    for label, base in zip(list(rows)[1:], bases, strict=True):
        [run] = plan.own_runs([label])
        assert set(run.spec.refine.parents) == set(ids(plan, base))
        assert run.recipe == recipe_of(plan, base)
    kept = [next(plan.own_runs([label])).keep for label in ("ERM", "cosine")]
    assert kept == [("predictions",), ("predictions", "weights")]


def test_a_row_inherits_from_the_row_that_it_is_based_on():
    rows = {
        "ERM": {"steps": 6},
        "sgd": {"optimizer": "sgd", "average": "sma"},
        "short": {"base": "sgd", "steps": 3},
    }
    said, hparams = [], {"sgd": {"lr": 0.5, "sma_start_iter": 1}, "short": {"batch_size": 3}}
    plan = plan_of(rows, {"hparams": hparams}, algorithms=["short"], warn=said.append)
    [spec] = (run.spec for run in plan.runs())
    assert (spec.steps, spec.optimizer, spec.average.name) == (3, "sgd", "SMA")
    assert (spec.hparams["lr"], spec.hparams["batch_size"], said) == (0.5, 3, [])
    assert recipe_of(plan_of(rows, algorithms=["sgd"]), "sgd").steps == 6


def test_only_rows_with_one_recipe_are_trained_together():
    cosine = {"schedule": "cosine"}
    rows = {"cosine": cosine, "averaged": cosine | {"base": "SMA"}, "patient": {"patience": 1}}
    groups = [[run.algorithm.label for run in each] for each in trainings(plan_of(rows).runs())]
    assert groups == [["ERM", "patient"], ["cosine", "averaged"]]


def test_an_estimator_takes_only_the_frozen_backbone():
    rows = {"probe": {"base": "Linear", "backbone": "Ready", "frozen": True}}
    top = {
        "schedule": "cosine",
        "steps": 5,
        "tune": "head",
        "algorithms": ["Linear", "probe", "ERM"],
    }
    plan = plan_of(rows, **top)
    assert row_of(plan, "Linear").recipe is None
    assert ids(plan, "Linear") == ids(plan_of(algorithms=["Linear"]), "Linear")
    alone = plan_of(algorithms=["Linear"], backbone="Ready", frozen=True)
    assert ids(plan, "probe") == ids(alone, "Linear")


def test_a_row_without_updates_has_one_run_whatever_the_sweep_says_of_training():
    keys = {"backbone": "Ready", "algorithms": ["ZeroShot", "ERM"], "trials": 2}
    plain = plan_of(**keys)
    training = {"schedule": "linear", "warmup_steps": 2, "optimizer": "sgd", "momentum": 0.5}
    training |= {"patience": 1, "candidates": 3, "steps": 7, "sampler": "pooled"}
    hparams = {"hparams": {"lr": [0.1, 0.2], "depth": [2, 3]}}
    for network in ({"tune": "head"}, {"frozen": True}):
        given = hparams if "tune" in network else {}
        plan = plan_of({}, given, **keys, **training, **network)
        assert ids(plan, "ZeroShot") == ids(plain, "ZeroShot")
    specs = [run.spec for run in plain.own_runs(["ZeroShot"])]
    found = [(s.trial, s.steps, s.optimizer, s.hparams) for s in specs]
    assert found == [(trial, 1, None, {"depth": 1}) for trial in (0, 1)]
    assert plan_of({}, hparams, backbone="Ready", algorithms=["ZeroShot"])


def test_rows_note_what_bears_on_their_scores():
    rows = {
        "web": {"backbone": "Ready/web"},
        "probe": {"base": "Linear", "backbone": "Ready/web", "frozen": True},
        "cut": {"schedule": "cosine", "patience": 1},
        "cold": {"warmup_steps": 9, "patience": 1},
        "random": {"tune": "head"},
        "turns": {"base": "Fixed", "momentum": 0.3},
        "idle": {"base": "Fixed", "backbone": "Ready", "tune": "head"},
    }
    plan = plan_of(rows, hparams={"lr": 0.01}, warn=(said := []).append)
    notes = {row.label: " ".join(row.notes) for row in plan.datasets[0].algorithms}
    web = "Ready/web was pretrained on data from the web, and may have seen the target"
    assert (notes["ERM"], notes["web"]) == ("", web)
    assert web in notes["probe"]
    assert "before its cosine schedule" in notes["cut"]
    assert "inside the warm-up" in notes["cold"]
    assert "is not pretrained" in notes["random"]
    assert [each.split()[0] for each in said] == ["cut", "cold", "random", "idle"]
    assert notes["turns"] == "trained with its own momentum, whichever the sweep names"
    assert 'tune = "head" trains no features' in notes["idle"]


def test_a_protocol_sets_any_key_and_each_row_says_where_it_departs():
    rows = {
        "adam": {"optimizer": "adam"},
        "same": {"momentum": 0.9, "augmentation": "none"},
        "true": {"steps": 8},
        "features": {"backbone": "Ready", "frozen": True},
    }
    plan = plan_of(rows, datasets=["Ruled"], protocol="paper", steps=4)
    recipe = recipe_of(plan, "ERM")
    assert (recipe.momentum, recipe.schedule) == (0.9, Schedule(name="cosine"))
    assert plan.datasets[0].table_notes == (
        "Protocol: paper, EXCEPT steps = 4. A row that differs from this has a note of its own.",
    )
    notes = {label: row_of(plan, label).notes for label in rows}
    opening = "follows the protocol paper"
    assert notes["adam"] == (
        f'{opening}, EXCEPT steps = 4, optimizer = "adam", momentum = "default"',
    )
    assert (notes["same"], notes["true"]) == ((), (f"{opening} with no exception",))
    assert "frozen = true" in notes["features"][0]
    alone = plan_of(datasets=["Ruled"], backbone="Ready", frozen=True, steps=4)
    assert ids(plan, "features") == ids(alone, "ERM")
    [frozen] = plan_of(datasets=["Ruled"], protocol="features").datasets
    assert (frozen.frozen.name, frozen.steps) == ("Ready", 6)
    assert frozen.table_notes == ("Protocol: features.",)


@pytest.mark.parametrize(
    ("row", "top", "message"),
    [
        ({"warmup_steps": 12}, {}, "algorithm.own.warmup_steps: a run on Blobs has 12 steps"),
        ({"steps": 2}, {"warmup_steps": 2}, "warmup_steps: in the row own: a run on Blobs has 2"),
        ({"lora_rank": 4}, {}, "algorithm.own.lora_rank: it has no effect without LoRA; set tune"),
        ({}, {"lora_rank": 4}, ": lora_rank: it has no effect without LoRA"),
        ({"tune": "lora"}, {}, "algorithm.own.tune: mlp on Blobs: "),
        ({"tune": "head"}, {"backbone": "Ready", "frozen": True}, "Set frozen = false, or tune"),
        ({"momentum": 1}, {}, "algorithm.own.momentum: should be less than 1"),
        ({"momentum": -0.1}, {}, "should be greater than or equal to 0"),
        ({"steps": 0}, {}, "algorithm.own.steps: should be greater than or equal to 1. To score"),
        ({"patience": 0}, {}, "To turn it off, set it to false"),
        ({"patience": True}, {}, "algorithm.own.patience: should be"),
        ({"schedule": "cosin"}, {}, "Did you mean 'cosine'?"),
        ({"augmentation": "strong"}, {}, "algorithm.own.augmentation: Blobs: strong changes image"),
        ({"backbone_options": {"widht": 3}}, {}, "algorithm.own.backbone_options: unknown key"),
        ({"frozen": True}, {}, "algorithm.own.frozen: Blobs: mlp is not pretrained"),
        ({"trials": 2}, {}, "algorithm.own: 'trials' is the same for all rows"),
        ({"lr": 2}, {}, "hyperparameters go in [hparams.LABEL]"),
        ({"steps": 10**6, "eval_every": 1}, {}, "algorithm.own.eval_every: a run can be evaluated"),
        ({"patience": 1}, {"rules": ["leave-one-domain-out"]}, "cannot be used with patience"),
        ({"base": "Linear", "steps": 3}, {}, "algorithm.own.steps: Linear is fitted in one step"),
        ({"base": "Linear", "backbone": "Ready"}, {}, "Linear has no network. Set frozen = true"),
        ({"base": "ZeroShot", "steps": 3}, {}, "own.steps: ZeroShot scores its backbone as it is"),
        ({"base": "ZeroShot", "average": "sma"}, {}, "ZeroShot makes no updates"),
        ({}, {"datasets": ["Ruled"], "protocol": "odd"}, "protocol.schedule: Ruled: odd: unknown"),
    ],
)
def test_what_cannot_work_is_refused_with_its_key(row, top, message):
    with pytest.raises(InputError, match=re.escape(message)):
        plan_of({"own": row}, **top)


def test_tuning_a_part_at_the_learning_rate_of_the_whole_is_warned_of():
    rows, warnings = {"own": {"backbone": "Ready", "tune": "head"}}, []
    plan_of(rows, hparams={"own": {"lr": 0.01}}, warn=warnings.append)
    assert warnings == []
    plan_of(rows, warn=warnings.append)
    assert [each.endswith("Set lr in [hparams.own]") for each in warnings] == [True]


def test_a_table_denies_augmentation_only_if_no_row_has_a_policy():
    written("PACS")
    keys = {"datasets": ["PACS"], "targets": None, "data_dir": "data", "backbone": "mlp"}
    keys["dataset"] = {"PACS": {"augment": False, "size": 8}}
    plans = [plan_of({"own": {"augmentation": name}}, **keys) for name in ("none", "weak")]
    assert ["not augmented" in str(p.datasets[0].table_notes) for p in plans] == [True, False]


def test_a_base_has_to_lead_to_an_algorithm():
    with pytest.raises(InputError, match=r"algorithm\.a\.base: its bases go round in a circle"):
        plan_of({"a": {"base": "b"}, "b": {"base": "a"}})
    with pytest.raises(InputError, match=r"algorithm\.a\.base: is required"):
        helpers.plan_of("[algorithm.a]\nsteps = 3", algorithms=["a"])


def test_the_recipes_page_plans_and_names_every_key():
    if not (find_spec("timm") and find_spec("peft")):
        helpers.skip_outside_ci("needs timm and peft")
    page = (ROOT / "docs/recipes.md").read_text(encoding="utf-8")
    image_tree()
    Path("page.toml").write_text("\n".join(code_blocks("docs/recipes.md", "toml")))
    small = {"kind": '"image-folder"', "path": '"photos"', "size": 28}
    overrides = ('datasets=["mine"]', *(f"dataset.mine.{k}={v}" for k, v in small.items()))
    plan = make_plan(read_origin(Path("page.toml")).model_copy(update={"overrides": overrides}))
    recipes = [plan.datasets[0].recipe_of(row) for row in plan.datasets[0].algorithms]
    assert [each.schedule and each.schedule.name for each in recipes[:3]] == [None, *["cosine"] * 2]
    assert recipes[2].tuning == Tuning(part="lora", lora_rank=8)
    for key in RecipeKeys.model_fields:
        assert f"`{key}`" in page, key
