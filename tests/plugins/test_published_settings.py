"""The sweeps and the examples that run methods as they were published."""

import tomllib
from pathlib import Path

import pytest

from dgbench.planning.planner import make_plan
from dgbench.planning.sweep_file import bundled_sweeps, read_origin
from dgbench_plugins.algorithms.miro import MIRO
from dgbench_plugins.backbones.timm_models import Timm
from dgbench_plugins.backbones.torchvision_models import Torchvision
from tests.helpers import code_blocks
from tests.plugins.objectives.test_domainbed_2020 import HPARAMS
from tests.stand_ins import write_photos

EXAMPLES = code_blocks("docs/reproducing.md", "toml")


@pytest.fixture
def specs_of(monkeypatch):
    """By dataset and row: the spec of its first run. No network is built, and no weights read."""
    write_photos(Path("data"))
    for hook in ("check_backbone", "space_for_backbone"):
        monkeypatch.delattr(MIRO, hook)
    for library in (Timm, Torchvision):
        monkeypatch.setattr(library, "fingerprint", classmethod(lambda *_: "weights"))
        monkeypatch.setattr(library, "check", classmethod(lambda *_: None))

    def plan(text):
        Path("published.toml").write_text(text, encoding="utf-8")
        origin = read_origin(Path("published.toml")).model_copy(update={"data_dir": "data"})
        runs = list(make_plan(origin).runs())
        return {(run.dataset.label, run.algorithm.label): run.spec for run in reversed(runs)}

    return plan


def test_domainbed_2020_has_the_published_rows_in_the_forms_whose_steps_are_tested():
    old, new = (
        tomllib.loads(bundled_sweeps()[name].text) for name in ("domainbed", "domainbed-2020")
    )
    assert new["algorithms"] == list(HPARAMS)
    assert [name.removesuffix("-2020") for name in new["algorithms"]] == old["algorithms"]
    assert new == old | {"algorithms": new["algorithms"], "precision": "tf32"}


def test_the_protocol_swad_trains_three_times_as_long_on_domainnet(specs_of):
    others = ["PACS", "VLCS", "OfficeHome", "TerraIncognita"]
    sweep = f"algorithms = ['ERM']\ndatasets = {[*others, 'DomainNet']}\ncandidates = 1\n"
    specs = specs_of(f"{sweep}protocol = 'swad'")
    schedules = {dataset: (spec.steps, spec.eval_every) for (dataset, _), spec in specs.items()}
    assert schedules == dict.fromkeys(others, (5001, 200)) | {"DomainNet": (15001, 1000)}
    for spec in specs.values():
        options = spec.backbone.options
        assert (options["model"], options["freeze_bn"]) == ("resnet50.IMAGENET1K_V1", True)


def test_the_example_has_the_settings_of_swad_miro_and_sagm(specs_of):
    specs = {row: spec for (_, row), spec in specs_of(EXAMPLES[0]).items()}
    found = {row: (spec.hparams["lr"], spec.eval_every) for row, spec in specs.items()}
    assert found == {
        "SWAD-Authors": (5e-5, 5001),
        "MIRO": (3e-5, 200),
        "MIRO with SWAD": (5e-5, 5001),
        "SAGM": (3e-5, 100),
    }
    assert specs["MIRO with SWAD"].average.name == "SWAD-Authors"
    assert specs["MIRO with SWAD"].hparams["miro_lambda"] == 0.01


def test_the_example_gives_erm_plus_plus_its_network_and_the_others_their_values(specs_of):
    specs = {row: spec for (_, row), spec in specs_of(EXAMPLES[1]).items()}
    networks = [specs[row].backbone.options for row in ("ERM", "ERMPlusPlus")]
    assert [(each["model"], each["freeze_bn"]) for each in networks] == [
        ("resnet50.IMAGENET1K_V1", True),
        ("resnet50.ram_in1k", False),
    ]
    assert (specs["LISA"].hparams["lisa_p_sel"], specs["AFLAC"].hparams["gamma"]) == (1, 0.1)
