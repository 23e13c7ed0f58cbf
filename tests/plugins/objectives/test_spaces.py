"""The hyperparameters of DomainBed's algorithms: their names, defaults and search ranges."""

import json
from pathlib import Path

import pytest

import dgbench as dg
from dgbench.planning.algorithms import algorithm_entry
from dgbench.planning.search import Search
from tests.plugins.objectives.helpers import Dense, registry

QUANTILES = [0.0001, *((i + 0.37) / 40 for i in range(40)), 0.9999]


def uniform(low, high):
    return lambda q: low + q * (high - low)


def log(low, high, base=10):
    return lambda q: base ** (low + q * (high - low))


def whole(draw):
    return lambda q: int(draw(q))


def choice(*values):
    return lambda q: values[int(q * len(values))]


# An entry is (default, draw), or a value that is never searched.
SMALL = {"lr": (1e-3, log(-4.5, -2.5)), "batch_size": 64, "weight_decay": 0.0}
REAL = {
    "lr": (5e-5, log(-5, -3.5)),
    "batch_size": (32, whole(log(3, 5.5, base=2))),
    "weight_decay": (0.0, log(-6, -2)),
}
ANNEAL, ETA = (500, whole(log(0, 4))), (0.01, log(-3, -1))
GAMMA = {"mmd_gamma": (1.0, log(-1, 1))}
IRM = {"irm_lambda": (100.0, log(-1, 5)), "irm_penalty_anneal_iters": ANNEAL}
IB = {"ib_lambda": (100.0, log(-1, 5)), "ib_penalty_anneal_iters": ANNEAL}
DANN = {
    "lambda": (1.0, log(-2, 2)),
    "d_steps_per_g_step": (1, whole(log(0, 3, base=2))),
    "grad_penalty": (0.0, log(-2, 1)),
    "beta1": (0.5, choice(0.0, 0.5)),
    "weight_decay_d": (0.0, log(-6, -2)),
    "mlp_width": (256, whole(log(6, 10, base=2))),
    "mlp_depth": (3, choice(3, 4, 5)),
    "mlp_dropout": (0.0, choice(0.0, 0.1, 0.5)),
}
LIKE = {"lr_g": "lr", "lr_d": "lr", "weight_decay_g": "weight_decay"}
CAD = {
    "lmbda": (0.1, choice(1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0, 100.0)),
    "temperature": (0.1, choice(0.05, 0.1)),
    "is_flipped": True,
    "is_normalized": False,
    "is_project": False,
}
OWN = {
    "ERM": {},
    "ERMPlusPlus": {"linear_lr": (5e-5, log(-5, -3.5)), "linear_steps": 500, "lars": False},
    "Fish": {"meta_lr": (0.5, choice(0.05, 0.1, 0.5))},
    "IRM": IRM,
    "GroupDRO": {"groupdro_eta": ETA},
    "Mixup": {"mixup_alpha": (0.2, log(-1, 1))},
    "MLDG": {"mldg_beta": (1.0, log(-1, 1)), "n_meta_test": (2, choice(1, 2))},
    "CORAL": GAMMA,
    "MMD": GAMMA,
    "DANN": DANN,
    "CDANN": DANN,
    "MTL": {"mtl_ema": (0.99, choice(0.5, 0.9, 0.99, 1.0))},
    "SagNet": {"sag_w_adv": (0.1, log(-2, 1))},
    "ARM": {},
    "VREx": {"vrex_lambda": (10.0, log(-1, 5)), "vrex_penalty_anneal_iters": ANNEAL},
    "RSC": dict.fromkeys(["rsc_f_drop_factor", "rsc_b_drop_factor"], (1 / 3, uniform(0, 0.5))),
    "SD": {"sd_reg": (0.1, log(-5, -1))},
    "ANDMask": {"tau": (1.0, uniform(0.5, 1))},
    "SANDMask": {"tau": (1.0, uniform(0, 1)), "k": (10.0, log(-3, 5))},
    "IGA": {"penalty": (1000.0, log(1, 5))},
    "SelfReg": {},
    "Fishr": {
        "lambda": (1000.0, log(1, 4)),
        "penalty_anneal_iters": (1500, whole(uniform(0, 5000))),
        "ema": (0.95, uniform(0.9, 0.99)),
    },
    "TRM": {
        "cos_lambda": (1e-4, log(-5, 0)),
        "iters": (200, whole(log(0, 4))),
        "groupdro_eta": ETA,
    },
    "IB_ERM": IB,
    "IB_IRM": IRM | IB,
    "CAD": CAD,
    "CondCAD": CAD,
    "Transfer": {
        "t_lambda": (1.0, log(-2, 1)),
        "delta": (2.0, uniform(0.1, 3)),
        "d_steps_per_g": (10, choice(1, 2, 5)),
        "lr_d": (1e-3, log(-4.5, -2.5)),
    },
    "CausIRL_CORAL": GAMMA,
    "CausIRL_MMD": GAMMA,
    "EQRM": {
        "eqrm_quantile": (0.75, uniform(0.5, 0.99)),
        "eqrm_burnin_iters": (2500, log(2.5, 3.5)),
        "eqrm_lr": (1e-6, log(-7, -5)),
    },
    "RDM": {
        "rdm_lambda": (5.0, uniform(0.1, 10)),
        "rdm_penalty_anneal_iters": (1500, whole(uniform(800, 2700))),
        "variance_weight": (0.004, uniform(0.001, 0.007)),
        "rdm_lr": (1.5e-5, uniform(8e-6, 2e-5)),
    },
    "ADRMX": {
        **dict.fromkeys(["cnt_lambda", "dclf_lambda", "rmxd_lambda"], 1.0),
        **{"disc_lambda": 0.75, "d_steps_per_g_step": 2, "beta1": 0.5},
        **{"mlp_width": 256, "mlp_depth": (9, choice(8, 9, 10)), "mlp_dropout": 0.0},
        "lr": (3e-3, choice(5e-4, 1e-3, 2e-3, 3e-3)),
    },
    "URM": {
        "urm_adv_lambda": (0.1, uniform(0, 0.2)),
        "urm_discriminator_hidden_layers": (1, choice(1, 2, 3)),
        "urm_generator_output": ("tanh", choice("tanh", "relu")),
        "urm_discriminator_lr": (1e-3, log(-5.5, -3.5)),
        "urm": "adversarial",
        "urm_discriminator_optimizer": "adam",
        "urm_discriminator_label_smoothing": 0.0,
    },
}
ON_REAL_IMAGES = {
    "ARM": {"batch_size": 8},
    "RDM": {"batch_size": (88, whole(uniform(70, 100)))},
    "ADRMX": {"lr": (3e-5, choice(2e-5, 3e-5, 4e-5, 5e-5))},
    "URM": {"urm_discriminator_lr": (5e-5, log(-6, -4.5))},
}
STRONGER = {"rdm_lambda": (5.0, uniform(1, 10))}
FEWER = {"batch_size": (40, whole(uniform(30, 60))), "variance_weight": 0.0}
RDM_ON = {
    "PACS": STRONGER,
    "TerraIncognita": STRONGER | FEWER,
    "OfficeHome": {"variance_weight": 0.0},
    "DomainNet": {
        "rdm_lambda": (0.5, uniform(0.1, 1)),
        "rdm_penalty_anneal_iters": (2400, whole(uniform(1500, 3000))),
        **FEWER,
    },
}
#: What the algorithms' docstrings name.
DEPARTURES = {
    "ERMPlusPlus": {"average_from": 599},
    "SANDMask": {"tau": (0.5, uniform(0, 1))},
    "Transfer": {"gda": False, "weight_decay_d": 0.0, "beta1": 0.5},
    "EQRM": {"eqrm_burnin_iters": (2500, whole(log(2.5, 3.5)))},
}


def space_on(dataset, name):
    """A dataset of real images brings DomainBed's shared ranges for them."""
    attributes = {"input_shape": (1, 28, 28), "examples": None}
    if dataset != "Digits":
        attributes["input_shape"] = (3, 224, 224)
        attributes["space"] = {
            "lr": dg.LogUniform(1e-5, 10**-3.5, default=5e-5),
            "batch_size": dg.LogUniform(8, 45, default=32, integer=True),
            "weight_decay": dg.LogUniform(1e-6, 1e-2, default=0.0),
        }
    instance = type(dataset, (dg.Dataset,), attributes)(dg.Options(), Path())
    return algorithm_entry(registry(), name).space(instance, Dense)


def test_the_table_has_all_34():
    assert len(OWN) == 34


@pytest.mark.parametrize("name", OWN)
def test_names_defaults_and_ranges_are_domainbeds(name):
    for dataset in ["Digits", "Photographs", *RDM_ON]:
        expected = SMALL | OWN[name]
        if dataset != "Digits":
            expected = REAL | OWN[name] | ON_REAL_IMAGES.get(name, {})
        expected |= DEPARTURES.get(name, {}) | (RDM_ON.get(dataset, {}) if name == "RDM" else {})
        if name in ("DANN", "CDANN"):
            expected |= {key: expected[leader] for key, leader in LIKE.items()}
        space = space_on(dataset, name)
        assert set(space) == set(expected), dataset
        for key, entry in expected.items():
            default, draw = entry if isinstance(entry, tuple) else (entry, choice(entry))
            ours = [space[key].default, *map(space[key].at, QUANTILES)]
            assert {type(value) for value in ours} == {type(default)}, (dataset, key)
            # Two ranges end between whole numbers, and ours at them.
            is_rounded = key == "eqrm_burnin_iters" or entry is REAL["batch_size"]
            theirs = list(map(draw, QUANTILES))
            if not isinstance(default, str | bool):
                theirs = pytest.approx(theirs, rel=1e-5, abs=int(is_rounded))
            assert ours[0] == default, (dataset, key)
            assert ours[1:] == theirs, (dataset, key)


@pytest.mark.parametrize("name", OWN)
def test_drawn_candidates_survive_json(name):
    settings = list(Search(space_on("PACS", name)).settings(trial=0, candidates=4))
    assert json.loads(json.dumps(settings)) == settings


def test_danns_network_follows_the_shared_draws_and_its_discriminator_has_its_own():
    for drawn in Search(space_on("PACS", "DANN")).settings(trial=0, candidates=4)[1:]:
        assert drawn["lr_g"] == drawn["lr"] != drawn["lr_d"]
        assert drawn["weight_decay_g"] == drawn["weight_decay"] != drawn["weight_decay_d"]
