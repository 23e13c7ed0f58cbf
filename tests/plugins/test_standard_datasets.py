import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dgbench as dg
from dgbench.planning.datasets import class_counts, open_dataset
from dgbench.planning.search import merge_spaces
from dgbench.registry import Registry
from dgbench_plugins.datasets.digits import mnist_files
from tests import stand_ins
from tests.helpers import code_blocks, plan_of, train_into
from tests.stand_ins import files_of, picture, write_files, write_mnist

REGISTRY = Registry()


def opened(name, data_dir="data", **options):
    cls = REGISTRY.load("dataset", name)
    return open_dataset(cls, cls.Options(**options), str(data_dir))


def written(name):
    cls = REGISTRY.load("dataset", name)
    write_files(Path("data", cls.folder), files_of(cls))
    return Path("data", cls.folder)


def file_names(dataset, domain):
    return [Path(path).stem for path in dataset.examples(domain, 0).x.paths]


@pytest.mark.shared
def test_colour_agrees_with_the_label_as_the_domains_names_say(shared_data):
    dataset = opened("ColoredMNIST", shared_data)
    expected = {"+90%": (23_334, 0.9), "+80%": (23_333, 0.8), "-90%": (23_333, 0.1)}
    for domain, (size, agreement) in expected.items():
        examples = dataset.examples(domain, 0)
        ink = examples.x.any(axis=(2, 3))
        assert ink.sum(axis=1).tolist() == [1] * size
        assert (ink[:, 1] == examples.y).mean() == pytest.approx(agreement, abs=0.008)
        _, digits = dataset.digits_of(domain, 0)
        assert ((digits < 5) == examples.y).mean() == pytest.approx(0.75, abs=0.009)
        assert examples.x.max() == 1


def test_each_trial_deals_every_digit_once_and_anew(monkeypatch):
    write_mnist(Path("data/MNIST/MNIST/raw"), monkeypatch, images=601)  # as DomainBed downloads it
    dataset = opened("ColoredMNIST")

    def numbers(domain, trial):
        first_row = (dataset.examples(domain, trial).x.sum(axis=1)[:, 0] * 255).round()
        return (first_row[:, 2] * 256 + first_row[:, 4]).tolist()

    hands = [numbers(domain, 0) for domain in dataset.domains]
    assert list(map(len, hands)) == [201, 200, 200]
    assert sorted(np.concatenate(hands)) == list(range(601))
    assert numbers("+90%", 0) == hands[0]
    assert set(numbers("+90%", 1)) != set(hands[0])


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_digits_turn_counter_clockwise_about_the_centre(monkeypatch, interpolation):
    images = np.zeros((12, 28, 28), np.uint8)
    images[:, 13:15, 23:25] = 255  # ten pixels right of the centre
    monkeypatch.setattr(mnist_files, "load", lambda _: (images, np.zeros(12, np.int64)))
    dataset = opened("RotatedMNIST", interpolation=interpolation)
    for domain, (up, right) in {"0": (0, 10), "30": (5, 8.66), "75": (9.66, 2.59)}.items():
        image = dataset.examples(domain, 0).x[0, 0]
        centre = (np.indices(image.shape) * image).sum(axis=(1, 2)) / image.sum()
        assert centre == pytest.approx([13.5 - up, 13.5 + right], abs=0.1)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_turned_digits_have_the_pixels_of_pillows_turning_one_by_one(monkeypatch, interpolation):
    images = np.random.default_rng(0).integers(256, size=(33, 28, 28), dtype=np.uint8)
    monkeypatch.setattr(mnist_files, "load", lambda _: (images, np.zeros(33, np.int64)))
    dataset, resampling = opened("RotatedMNIST", interpolation=interpolation), interpolation.upper()
    for domain in dataset.domains:
        upright = map(Image.fromarray, dataset.digits_of(domain, 0)[0])
        expected = [each.rotate(int(domain), Image.Resampling[resampling]) for each in upright]
        found = dataset.examples(domain, 0).x[:, 0]
        np.testing.assert_array_equal(found, np.array(expected) / np.float32(255))


@pytest.mark.parametrize(
    ("name", "eval_every", "lr", "batch_size", "weight_decay"),
    [
        ("ColoredMNIST", 100, (1e-3, 3.162e-5, 3.162e-3), (64, 8, 511), (0, 0, 0)),
        ("RotatedMNIST", 100, (1e-3, 3.162e-5, 3.162e-3), (64, 8, 511), (0, 0, 0)),
        ("DomainNet", 1000, (5e-5, 1e-5, 3.162e-4), (32, 8, 31), (0, 1e-6, 1e-2)),
        *(
            (name, period, (5e-5, 1e-5, 3.162e-4), (32, 8, 45), (0, 1e-6, 1e-2))
            for period, names in {
                300: ["PACS", "VLCS", "OfficeHome", "TerraIncognita", "SVIRO"],
                100: ["Camelyon17", "FMoW", "SpawriousM2M_hard"],
            }.items()
            for name in names
        ),
    ],
)
def test_schedules_and_search_spaces_are_domainbeds(name, eval_every, lr, batch_size, weight_decay):
    cls = REGISTRY.load("dataset", name)
    assert (cls.steps, cls.eval_every, cls.sampler) == (5001, eval_every, "per-domain")
    space = merge_spaces([cls.space])
    for key, values in {"lr": lr, "batch_size": batch_size, "weight_decay": weight_decay}.items():
        ends = space[key].default, space[key].at(0), space[key].at(1 - 1e-9)
        assert ends == pytest.approx(values, rel=1e-3)


def test_a_class_has_one_label_though_a_domain_lacks_it_and_litter_is_ignored():
    root = written("PACS")
    shutil.rmtree(root / "sketch/cat")
    litter = [
        "photo/.ipynb_checkpoints/a.png",
        "photo/dog/._1.png",
        "splits/a/b.png",
        "photo/a.png",
    ]
    write_files(root, dict.fromkeys([*litter, "photo/dog/3.JPG"], picture("x")))
    (root / "photo/empty").mkdir()
    pacs = opened("PACS")
    assert pacs.classes == ["cat", "dog"]
    assert pacs.examples("sketch", 0).y.tolist() == [1, 1]
    assert pacs.examples("photo", 0).y.tolist() == [0, 0, 1, 1, 1]
    [note] = pacs.table_notes
    assert "sketch has 2 images instead of 3,929; there are 2 classes instead of 7." in note


def test_a_complete_copy_has_no_note_and_other_options_have(monkeypatch):
    written("SVIRO")
    monkeypatch.setattr(REGISTRY.load("dataset", "SVIRO"), "known_classes", 2)
    assert opened("SVIRO").table_notes == []
    changed = opened("SVIRO", size=64, augment=False)
    assert len(changed.table_notes) == 2
    assert changed.examples("zoe", 0).x.shape == (4, 3, 64, 64)
    assert not changed.examples("zoe", 0).x.augment


def test_an_edited_image_changes_the_fingerprint_and_a_move_does_not():
    root = written("VLCS")
    before = opened("VLCS").fingerprint(0)
    shutil.copytree("data", "elsewhere")
    (root / "SUN09/cat/1.png").write_bytes(picture("other"))
    assert opened("VLCS", "elsewhere").fingerprint(0) == before != opened("VLCS").fingerprint(0)


def test_planning_refuses_an_absent_dataset_a_missing_domain_and_a_bad_image(dgbench):
    stand_in = "algorithms = ['ERM']\ndatasets = ['OfficeHome']\nbackbone = 'mlp'\n"
    Path("s.toml").write_text(f"{stand_in}[dataset.OfficeHome]\nsize = 8")

    def refusal():
        return dgbench("sweep", "plan", "s.toml", "--data-dir", "data", exits=2).stderr

    assert "run: dgbench data prepare OfficeHome --data-dir" in refusal()
    assert not Path("data").exists()
    root = written("OfficeHome")
    (root / "Real World").rename(root / "RealWorld")
    assert "Real World has no folder (the folders are: Art, Clipart, Product, RealW" in refusal()
    (root / "Real World").mkdir()
    assert "Real World has no images" in refusal()
    (root / "RealWorld").rename(root / "Real World")
    (root / "Art/dog/2.png").write_text("<html>")
    assert "Art/dog/2.png (it is not an image)" in refusal()


def test_the_protocols_name_their_weights_and_batch_norm():
    written("PACS")
    schedule = {"steps": 5001, "eval_every": 300, "sampler": "per-domain"}
    assert opened("PACS").protocols == {
        "domainbed-2020": {
            "backbone": "torchvision/resnet50.IMAGENET1K_V1",
            "backbone_options": {"freeze_bn": True},
            **schedule,
        },
        "domainbed-2024": {
            "backbone": "timm/resnet50.ram_in1k",
            "backbone_options": {"freeze_bn": False},
            **schedule,
        },
        "swad": {
            "backbone": "torchvision/resnet50.IMAGENET1K_V1",
            "backbone_options": {"freeze_bn": True},
            **schedule | {"eval_every": 200},
        },
    }


def test_domainnet_says_when_it_has_its_duplicates(monkeypatch):
    written("DomainNet")
    assert "duplicates" not in " ".join(opened("DomainNet").table_notes)
    monkeypatch.setattr(REGISTRY.load("dataset", "DomainNet"), "known_counts", {"real": 3})
    assert "duplicates" in " ".join(opened("DomainNet").table_notes)


def spawrious_cells(name):
    """Each domain's counts by copy, background and breed, checked against the labels."""
    dataset, cells = opened(name), {}
    for domain in dataset.domains:
        examples = dataset.examples(domain, 0)
        folders = [path.split("/")[-4:-1] for path in examples.x.paths]
        breeds = np.array(["bulldog", "corgi", "dachshund", "labrador"])
        assert [folder[2] for folder in folders] == breeds[examples.y].tolist()
        cells[domain] = Counter(map(" ".join, folders))
    assert "USUAL" not in " ".join(dataset.table_notes)
    return cells


def test_spawrious_at_its_real_size():
    write_files(Path("pool"), {f"{number}.png": b"" for number in range(3168)})
    for folder in stand_ins.SPAWRIOUS_FOLDERS:
        Path("data/spawrious224", folder).parent.mkdir(parents=True, exist_ok=True)
        Path("data/spawrious224", folder).symlink_to(Path("pool").absolute())
    own = ["desert bulldog", "jungle dachshund", "dirt labrador", "snow corgi"]
    filler = ["beach bulldog", "beach dachshund", "beach labrador", "beach corgi"]
    test = ["dirt bulldog", "snow dachshund", "desert labrador", "jungle corgi"]

    def cells(copy, pairs, count=3168):
        return {f"{copy} {pair}": count for pair in pairs}

    assert spawrious_cells("SpawriousO2O_easy") == {
        "Test": cells(0, test) | cells(1, test),
        "SC_group_1": cells(0, own, 3072) | cells(0, filler, 96),
        "SC_group_2": cells(1, own, 2756) | cells(1, filler, 412),
    }
    first = ["dirt bulldog", "jungle dachshund", "snow labrador", "beach corgi"]
    second = ["jungle bulldog", "dirt dachshund", "beach labrador", "snow corgi"]
    test = [f"{ground} {dog}" for ground in ("snow", "beach") for dog in ("bulldog", "dachshund")]
    test += [f"{ground} {dog}" for ground in ("dirt", "jungle") for dog in ("labrador", "corgi")]
    assert spawrious_cells("SpawriousM2M_hard") == {
        "Test": cells(0, test),
        "SC_group_1": cells(0, first),
        "SC_group_2": cells(0, second),
    }


@pytest.mark.parametrize("kind", ["O2O", "M2M"])
@pytest.mark.parametrize("level", ["easy", "medium", "hard"])
def test_no_spawrious_task_tests_a_breed_on_a_background_that_it_trained_on(kind, level):
    written(name := f"Spawrious{kind}_{level}")
    dataset = opened(name)
    test, *sources = (
        {Path(path).parts[-3:-1] for path in dataset.examples(domain, 0).x.paths}
        for domain in dataset.domains
    )
    assert test.isdisjoint(set.union(*sources))
    assert dataset.targets(0) == {"Test": ["Test"]}


def test_camelyon_is_grouped_by_hospital_and_keeps_leading_zeros():
    root = written("Camelyon17")
    dataset = opened("Camelyon17")
    assert file_names(dataset, "hospital_3")[0] == "patch_patient_003_node_4_x_10_y_7"
    assert class_counts(dataset, 0)["hospital_3"] == {"normal": 1, "tumor": 2}
    assert "15 images instead of 455,954" in dataset.table_notes[0]
    lines = (root / "metadata.csv").read_text().splitlines()
    for text, cause in {
        "\n".join(lines[:-3]): "no image of the domain hospital_4",
        "\n".join([*lines, "15,004"]): "has '' in its column tumor",
        "<html>": "metadata.csv cannot be read",
    }.items():
        (root / "metadata.csv").write_text(text)
        with pytest.raises(dg.InputError, match=cause):
            opened("Camelyon17")


def test_fmow_numbers_its_files_before_it_drops_the_sequestered():
    written("FMoW")
    dataset = opened("FMoW")
    assert dataset.classes == ["barn", "zoo"]
    assert file_names(dataset, "Africa") == ["rgb_img_7", "rgb_img_8"]
    assert file_names(dataset, "Other") == ["rgb_img_16", "rgb_img_17"]
    assert dataset.examples("Africa", 0).y.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("domains", "sources"),
    [
        ("place", {"land": {"00", "10"}, "water": {"01", "11"}}),
        (
            "group",
            {"landbird-on-land": {"00"}, "landbird-on-water": {"01"}}
            | {"waterbird-on-land": {"10"}, "waterbird-on-water": {"11"}},
        ),
    ],
)
def test_waterbirds_keeps_its_official_splits(domains, sources):
    written("Waterbirds")
    dataset = opened("Waterbirds", domains=domains)
    assert dataset.domains == (*sources, "test")
    assert dataset.targets(0) == {"test": ["test"]}
    for domain in dataset.domains:
        examples, names = dataset.examples(domain, 0), file_names(dataset, domain)
        split = [2] * 4 if domain == "test" else examples.out.astype(int)
        spelt = map("{}{}{}".format, examples.y, examples.subgroup, split)
        assert list(spelt) == [name[:3] for name in names]
        assert {name[:2] for name in names} == sources.get(domain, {"00", "01", "10", "11"})


def test_the_pages_waterbirds_sweep_plans_and_claims_no_protocol(dgbench, monkeypatch):
    written("Waterbirds")
    stand_ins.shrink_photo_network(monkeypatch)
    Path("w.toml").write_text(code_blocks("docs/datasets.md", "toml")[0])
    assert len(dgbench.json("sweep", "plan", "w.toml", "--data-dir", "data")) == 3 * 3 * 20
    assert not opened("Waterbirds").protocols


def test_uci_har_is_grouped_by_subject_with_the_official_test_set_as_its_target():
    root = written("UCIHAR")
    dataset = opened("UCIHAR")
    assert dataset.targets(0) == {"test-subjects": ["subject-2", "subject-9"]}
    examples = dataset.examples("subject-9", 0)
    assert [dataset.classes[label] for label in examples.y] == ["walking", "laying"]
    assert examples.x[1, :, 127].tolist() == list(range(960, 969))
    signal = root / "test/Inertial Signals/body_gyro_y_test.txt"
    signal.write_text(signal.read_text().splitlines()[0])
    with pytest.raises(dg.InputError, match=r"body_gyro_y_test\.txt should have 4 rows of 128"):
        opened("UCIHAR")


@pytest.mark.parametrize(
    ("name", "tables", "keys"),
    [
        ("UCIHAR", "", {}),
        (
            "Waterbirds",
            "[dataset.Waterbirds]\nsize = 8",
            {"backbone": "mlp", "select_metric": "worst-group", "score_target": "whole"},
        ),
    ],
)
def test_a_dataset_with_a_fixed_target_trains(dgbench, store, name, tables, keys):
    written(name)
    plan = plan_of(tables, data_dir="data", datasets=[name], targets=None, steps=2, **keys)
    train_into(store, plan)
    [row] = dgbench("table", "toy", "--format", "csv").stdout.splitlines()[1:]
    assert row.startswith(f"{name},test")


@pytest.mark.skipif("DGBENCH_PACS" not in os.environ, reason="DGBENCH_PACS names no data folder")
def test_the_real_pacs():
    pacs = opened("PACS", os.environ["DGBENCH_PACS"])
    assert pacs.classes == ["dog", "elephant", "giraffe", "guitar", "horse", "house", "person"]
    assert {domain: list(each.values()) for domain, each in class_counts(pacs, 0).items()} == {
        "art_painting": [379, 255, 285, 184, 201, 295, 449],
        "cartoon": [389, 457, 346, 135, 324, 288, 405],
        "photo": [189, 202, 182, 186, 199, 280, 432],
        "sketch": [772, 740, 753, 608, 816, 80, 160],
    }
    assert pacs.table_notes == []


def test_a_standard_dataset_refuses_a_lost_class_and_splits_above_its_classes():
    root = written("VLCS")
    (root / "SUN09/bird").symlink_to("unmounted")
    with pytest.raises(dg.InputError, match="SUN09/bird is a link to unmounted"):
        opened("VLCS")
    (root / "SUN09/bird").unlink()
    (root / "SUN09").rename("full")
    (root / "SUN09").symlink_to("unmounted")
    with pytest.raises(dg.InputError, match="SUN09 is a link to unmounted"):
        opened("VLCS")
    (root / "SUN09").unlink()
    shutil.copytree("full", root / "SUN09/full")
    with pytest.raises(dg.InputError, match=r"full \(in SUN09\) may not be classes.*cat, dog"):
        opened("VLCS")
