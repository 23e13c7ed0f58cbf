"""Named policies, a plugin's own, and an algorithm's further views of its batch."""

import re
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

import dgbench as dg
from dgbench.api import images as images_api
from dgbench.checks import checks_for
from dgbench.errors import InputError
from dgbench.planning.planner import make_plan
from dgbench.planning.sweep_file import read_origin
from dgbench.registry import Registry
from dgbench.training import randomness
from dgbench.training.data.images import Loader
from dgbench.training.data.policies import Policy, View
from tests.helpers import (
    ACCELERATORS,
    ROOT,
    TOYS,
    assert_same_evaluations,
    code_blocks,
    finish,
    interrupted_at,
    plan_of,
    train_into,
    trainer_of,
    write_sweep,
)
from tests.own_files import image_tree, sweep_keys, visits
from tests.plugin_code.project import edit
from tests.released import batches as released

CPU = torch.device("cpu")
POLICIES = Path(__file__).with_name("policies.py")
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
PAGE = (ROOT / "docs/augmentation.md").read_text(encoding="utf-8")
EXAMPLES = dict(re.findall(r"```python\n# (\S+)\n(.*?)```", PAGE, re.DOTALL))


@pytest.fixture(autouse=True)
def _photos():
    image_tree()


def photos(algorithm="ERM", dataset=(), tables="", **keys):
    dataset = {"kind": "image-folder", "path": "photos", "size": 16} | dict(dataset)
    own = {"algorithms": [algorithm], "plugins": [str(POLICIES)], "targets": ["day"]}
    own |= {"backbone": "mlp", "steps": 4, "eval_every": 2}
    rest = f"{tables}\n[backbone_options]\nwidth = 8\ndropout = 0.2\n[hparams]\nbatch_size = 4"
    return sweep_keys(dataset, rest, **own | keys)


def first_batch(*arguments, **keys):
    return trainer_of(**photos(*arguments, **keys)).run_data.draw("main")


def run_id(**keys):
    return next(plan_of(**keys).runs()).id


def pixels_of(x):
    return ((x.permute(0, 2, 3, 1).numpy() * STD + MEAN) * 255).round().astype(int)


def augmented(name, copies, crop=True):
    """An image that holds each pixel's row and column, and copies of it under a policy."""
    image = np.dstack([*np.mgrid[:16, :16] * 15, np.zeros((16, 16))]).astype("u1")
    Image.fromarray(image).save("grid.png")
    images = dg.Images(["grid.png"], size=16, crop=crop)
    view = View(Policy.of_class(Registry().load("augmentation", name), images), seed=0)
    return image, pixels_of(Loader(images, CPU, None).views(np.zeros(copies, int), (view,))[0])


@pytest.mark.parametrize(("size", "image_cache"), released.CASES)
def test_the_default_gives_the_batches_of_the_first_release(size, image_cache, monkeypatch):
    Path("other").mkdir()
    monkeypatch.chdir("other")
    released.write_photos()
    with np.load(released.FILE) as stored:
        expected = stored[f"{size}-{image_cache}"]
    # With the libraries that stored them, they are equal to the bit. With older ones, the release
    # itself differs by a level or two of 8 bits, each 0.017, in a few pixels.
    gaps = abs(released.batches(size, image_cache) - expected)
    assert np.quantile(gaps, 0.8) < 1e-5
    assert gaps.max() < 0.1


@pytest.mark.parametrize("image_cache", [True, False])
@pytest.mark.parametrize(("name", "augment"), [("DomainBed", True), ("none", False)])
def test_a_named_policy_wins_over_the_datasets_option(name, augment, image_cache):
    alike, unlike = ({"dataset": {"augment": each}} for each in (augment, not augment))
    usual, named = (
        trainer_of(**photos(**keys, image_cache=image_cache))
        for keys in (alike, unlike | {"augmentation": name})
    )
    assert named.run_data.draw("main").x.equal(usual.run_data.draw("main").x)
    assert named.run_data.task.augmented == usual.run_data.task.augmented == augment
    assert named.spec.id != run_id(**photos(**unlike, image_cache=image_cache))
    assert usual.spec.id == run_id(**photos(**alike, image_cache=image_cache, augmentation=name))


def test_two_names_of_one_policy_give_one_run():
    assert run_id(**photos(augmentation="plain")) == run_id(**photos(augmentation="NONE"))


@pytest.mark.parametrize(("crop", "shifts"), [(True, range(5)), (False, [2])])
def test_weak_is_a_flip_and_a_reflected_shift_of_up_to_an_eighth(crop, shifts):
    image, copies = augmented("weak", 500 if crop else 20, crop)
    padded = np.pad(image, [(2, 2), (2, 2), (0, 0)], mode="reflect").astype(int)
    shifted = [padded[i : i + 16, j : j + 16] for i in shifts for j in shifts]
    expected = {each.tobytes() for one in shifted for each in (one, one[:, ::-1])}
    assert {each.tobytes() for each in copies} == expected


def test_strong_greys_a_square_of_half_the_side_and_changes_colours():
    _, copies = augmented("strong", 60)
    is_grey = (copies == 128).all(axis=3)
    squares = np.lib.stride_tricks.sliding_window_view(is_grey, (8, 8), axis=(1, 2))
    assert squares.all(axis=(3, 4)).any(axis=(1, 2)).all()
    assert len({each.tobytes() for each in copies}) == 60
    # Moving pixels about would leave every level a multiple of 15.
    assert 20 < ((copies % 15 > 0).any(axis=3) & ~is_grey).any(axis=(1, 2)).sum() < 60


@pytest.mark.parametrize("image_cache", [True, False])
def test_a_policy_is_given_the_resized_image_unless_it_asks_for_the_file(image_cache):
    for name, size in [("GivenSize", (16, 16)), ("FullSize", (20, 24))]:
        x = first_batch(augmentation=name, image_cache=image_cache).x
        assert x.shape == (8, 3, 16, 16)
        assert (pixels_of(x) == (*size, 0)).all()


def test_the_default_can_follow_a_transform():
    assert first_batch(augmentation="OnlyDefault").x.equal(first_batch().x)


@pytest.mark.parametrize("image_cache", [True, False])
def test_views_are_independent_and_change_no_other_batch(image_cache):
    erm, many, few = (
        first_batch(name, image_cache=image_cache) for name in ("ERM", "Viewing", "ViewingLess")
    )
    assert erm.views == ()
    assert all(each.x.equal(erm.x) and each.index.equal(erm.index) for each in (many, few))
    every = [many.x, *many.views]
    assert len({each.numpy().tobytes() for each in every}) == 7
    assert all(each.shape == erm.x.shape for each in every)
    assert few.views[0].equal(many.views[1])
    assert few.views[1].equal(many.views[3])
    assert few.views[1].equal(first_batch(augmentation="none").x)
    other = first_batch("ViewingLess", augmentation="strong", image_cache=not image_cache)
    assert other.views[0].equal(few.views[0])
    assert not other.x.equal(other.views[0])


def test_each_image_batch_stream_and_trial_has_its_own_draws():
    data = trainer_of(**photos(augmentation="Dice")).run_data
    batches = [data.draw(stream).x for stream in ("main", "main", "extra:second")]
    batches.append(first_batch(augmentation="Dice", targets=["dusk"]).x)
    colours = pixels_of(torch.cat(batches))[:, 0, 0]
    assert len(np.unique(colours, axis=0)) == 32
    assert all(len(set(channel)) > 24 for channel in colours.T)


def test_coarse_and_target_rows_have_views():
    for folder in Path("photos").iterdir():
        (folder / "green").mkdir()
        for i in range(5):
            Image.new("RGB", (9, 9), (i, 200, len(folder.name))).save(folder / "green" / f"{i}.png")
    groups = "[hierarchy.mine]\ngroups = { a = ['red', 'blue'], b = ['green'] }\ncoarse = ['night']"
    batch = first_batch("ViewingAll", tables=groups, augmentation="none")
    for rows in (batch, batch.coarse, batch.target):
        plain, inverted = rows.views
        assert plain.equal(rows.x)
        assert plain.data_ptr() != rows.x.data_ptr()
        np.testing.assert_array_equal(pixels_of(inverted), 255 - pixels_of(plain))


def test_a_file_is_decoded_once_for_all_its_views(monkeypatch):
    data = trainer_of(**photos("Viewing", augmentation="FullSize", image_cache=False)).run_data
    decode, files = images_api._decode, []
    monkeypatch.setattr(images_api, "_decode", lambda *given: files.append(1) or decode(*given))
    assert len(data.draw("main")) == len(files) == 8


@pytest.mark.parametrize("device", ["cpu", *ACCELERATORS])
@pytest.mark.parametrize("image_cache", [True, False])
def test_working_ahead_leaves_the_global_generators_to_the_algorithm(image_cache, device):
    keys = photos("Viewing", augmentation="strong", image_cache=image_cache)
    plain, ahead = trainer_of(**keys).run_data, trainer_of(**keys, device=device).run_data
    loader, threads = ahead._data.loader, set()
    loader.works_ahead, read = True, loader._read
    loader._read = lambda *given: threads.add(threading.get_ident()) or read(*given)
    for seed in range(3):
        expected = plain.draw("main")
        randomness.seed_all(seed, ahead.device)
        state, batch = randomness.get_state(ahead.device), ahead.draw("main")
        for begun in loader._ahead.values():
            begun.result()
        assert randomness.is_still(state, ahead.device)
        # A GPU resamples the default's crops without rounding, so that view is left out.
        for i in (0, 1, 2, 3, 4, 6):
            x = (batch.x, *batch.views)[i]
            assert x.device.type == device
            torch.testing.assert_close(x.cpu(), (expected.x, *expected.views)[i])
    assert len(threads) == 2


def test_a_run_with_views_resumes_exactly():
    keys = photos("Viewing", augmentation="Dice")
    assert_same_evaluations(finish(interrupted_at(3, **keys)), finish(trainer_of(**keys)))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"augmentation": "stong"}, "augmentation: .*Did you mean 'strong'"),
        ({"augmentation": "Lists"}, "Lists: .*not a list. Join several with `Compose`"),
        ({"augmentation": "CropsFive"}, "CropsFive: .*one PIL image or tensor, not a tuple"),
        ({"algorithm": "Misspelt"}, "Misspelt.*`extra_views`: .*Did you mean 'strong'"),
        ({"algorithm": "NamesAClass"}, "the names of policies"),
        ({"algorithm": "Greedy"}, "at most 6 different policies"),
    ],
)
def test_a_bad_policy_is_refused_at_planning(keys, message):
    with pytest.raises(InputError, match=message):
        plan_of(**photos(**keys))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("table", "these data are numbers"),
        ("text", "these data are text"),
        ("arrays", 'these images are arrays.*kind = "image-folder"'),
        ("frozen", 'frozen features are computed once.*tune = "head"'),
    ],
)
def test_data_that_are_not_image_files_take_no_policy_and_no_view(data, cause, monkeypatch):
    visits().assign(note=[f"seen on day {i % 50}" for i in range(240)]).to_csv(
        "visits.csv", index=False
    )
    np.savez(
        "a.npz",
        x=np.random.default_rng(0).random((40, 3, 4, 4)),
        y=[0, 1] * 20,
        domain=[0] * 20 + [1] * 20,
    )
    table = {"kind": "table", "path": "visits.csv", "label": "diagnosis", "domain": "site"}
    monkeypatch.setattr(Registry().load("backbone", "mlp"), "is_pretrained", lambda options: True)
    keys = {
        "table": sweep_keys(table),
        "text": sweep_keys(table | {"text": ["note"]}),
        "arrays": sweep_keys(
            {"kind": "arrays", "path": "a.npz", "channels": "first"}, backbone="mlp"
        ),
        "frozen": photos(frozen=True),
    }[data] | {"plugins": [str(POLICIES), str(TOYS)]}
    for name in ("domainbed", "weak"):
        with pytest.raises(InputError, match=f'{cause}.*set augmentation = "none"'):
            plan_of(**keys, augmentation=name)
    with pytest.raises(InputError, match=f"Viewing.*more views.*{cause}"):
        plan_of(**keys | {"algorithms": ["Viewing"]})
    assert run_id(**keys, augmentation="none") == run_id(**keys)


def test_a_policys_version_enters_the_id_of_every_run_that_uses_it(monkeypatch):
    sweeps = [photos(augmentation="strong"), photos("ViewingLess"), photos(augmentation="weak")]
    before = [run_id(**keys) for keys in sweeps]
    monkeypatch.setattr(Registry().load("augmentation", "strong"), "version", 2, raising=False)
    assert [run_id(**keys) in before for keys in sweeps] == [False, False, True]


def test_a_policy_is_given_as_a_class_from_python():
    class Upside(dg.Augmentation):
        def transform(self):
            return lambda image: image.rotate(180)

    dataset = {"kind": "image-folder", "path": "photos", "size": 8}
    sweep = {"algorithms": ["ERM"], "datasets": ["mine"], "dataset": {"mine": dataset}}
    sweep |= {"backbone": "mlp", "targets": ["day"], "steps": 2, "trials": 1, "candidates": 1}
    launched = dg.launch_sweep(sweep | {"augmentation": Upside}, name="mine", workers=1)
    assert "Upside" in str(launched.table())
    assert launched.scores["value"].notna().tolist() == [True]


def write_examples():
    for name, code in EXAMPLES.items():
        Path(name).write_text(code)


def test_the_pages_teacher_is_the_moving_average_and_gives_the_targets():
    write_examples()
    assert len(EXAMPLES["mean_teacher.py"].splitlines()) < 30
    keys = photos("MeanTeacher", plugins=["mean_teacher.py"])
    keys["tables"] = keys["tables"].replace("dropout = 0.2", "dropout = 0.0") + "\nlr = 0.05"
    trainer, data = trainer_of(**keys), trainer_of(**keys).run_data
    method = trainer.algorithm

    def flat(network):
        return torch.cat([each.detach().double().flatten() for each in network.parameters()])

    students = [flat(method.backbone)]
    for _ in range(4):
        batch = data.draw("main")
        with torch.no_grad():
            targets, logits = method.teacher(batch.views[0]).softmax(1), method(batch.views[1])
            consistency = -(targets * logits.log_softmax(1)).sum(1).mean()
            loss = F.cross_entropy(method(batch.x), batch.y) + consistency
        trainer.advance(evaluating=False)
        assert method.logged.take()["loss"] == pytest.approx(loss.item(), rel=1e-5)
        students.append(flat(method.backbone))
    shares = [0.99**4, *(0.01 * 0.99**age for age in (3, 2, 1, 0))]
    mean = sum(share * each for share, each in zip(shares, students, strict=True))
    torch.testing.assert_close(flat(method.teacher), mean, rtol=0, atol=1e-6)
    assert min((mean - each).abs().max() for each in students) > 1e-3


def test_the_pages_plugins_pass_their_checks():
    write_examples()
    edit("mean_teacher.py", '"decay": 0.99', '"decay": 0.99, "batch_size": 3')  # for speed
    wanted = ("gives-images", "learns", "resumes", "names-no-device")
    checks = [*checks_for("blurred.py"), *checks_for("mean_teacher.py")]
    remarks = {check.name: check() for check in checks if check.name in wanted}
    assert tuple(remarks) == wanted
    assert re.match(r"(9\d|100)% after", remarks["learns"])


def test_the_page_launches_and_an_edited_policy_outdates_its_runs(dgbench):
    write_examples()
    Path("viewer.py").write_text(
        EXAMPLES["mean_teacher.py"].replace("MeanTeacher", "Viewer").replace('strong"', 'blurred"')
    )
    [sweep] = code_blocks("docs/augmentation.md", "toml")
    sweep = sweep.replace('"MeanTeacher"', '"MeanTeacher", "Viewer"')
    small = "backbone = 'mlp'\nsteps = 2\ntrials = 1\ncandidates = 1\ntargets = ['day']\n"
    data = "[dataset.mine]\nkind = 'image-folder'\npath = 'photos'\nsize = 16\n"
    sweep = sweep.replace("PACS", "mine").replace('.py"]', '.py", "viewer.py"]')
    Path("s.toml").write_text(small + sweep + data)
    dgbench("sweep", "launch", "s.toml", "--workers", 1)
    assert dg.read_sweep("s").scores["value"].notna().tolist() == [True] * 5
    assert not dgbench.json("sweep", "status", "s").get("outdated")
    edit("blurred.py", "GaussianBlur(9)", "GaussianBlur(7)")
    assert dgbench.json("sweep", "status", "s")["outdated"] == ["ERM, blurred", "Viewer"]
    assert "another version of the augmentation Blurred" in dgbench("table", "s").stdout


def test_rows_with_different_policies_do_not_outdate_each_other(dgbench, store):
    rows = ""
    for name, angle in [("Left", 90), ("Right", 270)]:
        Path(name).mkdir()
        Path(name, "angle.txt").write_text(str(angle))
        Path(name, "policy.py").write_text(
            f"from pathlib import Path\nimport dgbench as dg\nclass {name}(dg.Augmentation):\n"
            "    def transform(self):\n"
            "        angle = int(Path(__file__).with_name('angle.txt').read_text())\n"
            "        return lambda image: image.rotate(angle)\n"
        )
        rows += f"[algorithm.{name}]\nbase = 'ERM'\naugmentation = '{name}'\n"
    files = ["Left/policy.py", "Right/policy.py"]
    write_sweep(**photos(tables=rows, algorithms=["Left", "Right"], plugins=files))
    dgbench("sweep", "launch", "toy.toml", "--workers", 1)
    assert not dgbench.json("sweep", "status", "toy").get("outdated")
    Path("Left/angle.txt").write_text("45")
    assert dgbench.json("sweep", "status", "toy")["outdated"] == ["Left"]


def test_a_refined_row_follows_a_base_with_a_policy_and_views(dgbench, store):
    rows = "[algorithm.Soup]\nbase = 'Viewing'\nrefine = 'soup'"
    keys = photos(tables=rows, algorithms=["Soup"], augmentation="Dice", candidates=2)
    train_into(store, make_plan(read_origin(write_sweep(**keys))))
    scores = dg.read_sweep("toy").scores
    assert scores["value"].notna().tolist() == [True]
    assert not dgbench.json("sweep", "status", "toy").get("outdated")


def test_the_page_names_every_built_in(dgbench):
    listed = dgbench.json("list", "augmentations")
    assert len(listed) == 7
    assert [e for e in listed if f"`{e['name']}`" not in PAGE or not e["summary"]] == []
