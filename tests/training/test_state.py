"""However an algorithm keeps its state, resuming restores it and evaluating leaves it alone."""

import io
import pickle
import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch

from dgbench.training.state.snapshot import NotResumableError
from tests.helpers import TOYS, assert_same_evaluations, finish, interrupted_at, trainer_of

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")

TEMPLATE = """
import collections, copy, enum, itertools, logging, random, types
import numpy as np, torch, torch.nn.functional as F, dgbench as dg

Pair = collections.namedtuple("Pair", "a b")
Phase = enum.Enum("Phase", "EARLY LATE")

class Average:
    def __init__(self):
        self.value = torch.zeros(())
    def add(self, x):
        self.value = 0.5 * self.value + x.detach().mean()
        return self.value

class Mine(dg.Algorithm):
    def __init__(self, setup):
        super().__init__(setup)
{init}
    def shift(self, x):
        shift = 0
{shift}
        return shift
    def forward(self, x):
        return self.backbone(x + 0.1 * self.shift(x))
    def loss(self, batch):
        return F.cross_entropy(self(batch.x), batch.y)
{methods}
"""

# State that `forward` changes, in training and in evaluation: how it is made, and how it is used.
IN_FORWARD = {
    "number": ("self.n = 0", "self.n += 1; shift = self.n"),
    "tensor-in-place": ("self.m = torch.zeros(2)", "shift = self.m.lerp_(x.mean(0), 0.5)"),
    "buffer": ("self.register_buffer('m', torch.zeros(2))", "self.m += x.mean(0); shift = self.m"),
    "weight": ("", "self.backbone.head.bias.data += x.mean() * torch.arange(3)"),
    "array": ("self.m = np.zeros(1)", "self.m += x.mean().item(); shift = self.m[0]"),
    "list": ("self.bank = []", "self.bank.append(x.mean()); shift = sum(self.bank)"),
    "deque": (
        "self.bank = collections.deque(maxlen=3)",
        "self.bank.append(x.mean()); shift = sum(self.bank)",
    ),
    "set-and-counter": (
        "self.seen, self.counts = set(), collections.Counter()",
        "self.seen.add(x.sum().item()); self.counts[len(x)] += 1\n"
        "shift = len(self.seen) + self.counts.total()",
    ),
    "defaultdict-made-late": (
        "self.by = None",
        "self.by = self.by or collections.defaultdict(list)\n"
        "self.by[len(x) % 2].append(Pair(x.mean(), 1))\n"
        "shift = sum(p.a for pairs in self.by.values() for p in pairs)",
    ),
    "helper": ("self.average = Average()", "shift = self.average.add(x)"),
    "helper-made-late": (
        "self.space_ = types.SimpleNamespace(average=None)",
        "self.space_.average = self.space_.average or Average()\n"
        "shift = self.space_.average.add(x)",
    ),
    "generators": (
        "self.g = np.random.default_rng(0), random.Random(0), torch.Generator().manual_seed(0)",
        "shift = self.g[0].normal() + self.g[1].random() + torch.rand(1, generator=self.g[2])",
    ),
    "enum": (
        "self.phase = Phase.EARLY",
        "shift = self.phase.value; self.phase = Phase.LATE if self.step > 1 else self.phase",
    ),
    "hook-with-closure": (
        "seen = self.seen = []\n"
        "self.backbone.head.register_forward_hook(lambda m, i, o: seen.append(o.mean().item()))",
        "shift = sum(self.seen)",
    ),
    "things-without-state": (
        "self.beta = torch.distributions.Beta(1.0, 2.0)\n"
        "self.things = logging.getLogger('x'), torch.float32, F.relu, self.loss, range(3)",
        "shift = self.beta.sample()",
    ),
}
# State that only `update` changes: how it is made and used, and the body of `update`.
IN_UPDATE = {
    "accumulated-gradients": (
        "",
        "",
        "self.loss(batch).backward()\n"
        "if self.step % 4 == 3: self.optimizers['main'].step(); self.zero_grad()",
    ),
    "views-of-a-teacher": (
        "self.teacher = copy.deepcopy(self.backbone).requires_grad_(False)\n"
        "self.views = [p.data for p in self.teacher.parameters()]",
        "shift = 9 * self.teacher(x).mean()",
        "for t, p in zip(self.views, self.backbone.parameters()): t.lerp_(p.data, 0.5)\n"
        "super().update(batch)",
    ),
    "a-view-that-becomes-a-copy": (
        "self.before = self.backbone.head.bias.data",
        "shift = 99 * self.before.sum()",
        "self.before = self.backbone.head.bias.data.clone(); super().update(batch)",
    ),
    "optimised-list-of-tensors": (
        "self.free = [torch.zeros(2, requires_grad=True)]\n"
        "self.own = torch.optim.Adam(self.free, lr=0.5)",
        "shift = self.free[0]",
        "super().update(batch); self.own.step(); self.own.zero_grad()",
    ),
    "another-optimizer-over-other-weights": (
        "",
        "",
        "if self.step == 2:\n"
        "    self.optimizers['main'] = torch.optim.SGD(self.backbone.head.parameters(), 0.1, 0.9)\n"
        "super().update(batch)",
    ),
    "a-schedule-and-a-network-made-late": (
        "self.make = setup.make_backbone",
        "",
        "if self.step in (2, 8):\n"
        "    self.backbone = self.make()\n"
        "    main = self.optimizers['main'] = self.make_optimizer(self.parameters())\n"
        "    self.schedule = torch.optim.lr_scheduler.StepLR(main, 2, 0.5)\n"
        "super().update(batch)\n"
        "if self.step >= 2: self.schedule.step()",
    ),
    "layers-with-state-of-their-own": (
        "nn = torch.nn\n"
        "self.rnn, self.lazy = nn.LSTM(2, 2), nn.LazyLinear(2)\n"
        "self.rest = nn.Sequential(\n"
        "    nn.utils.spectral_norm(nn.Linear(2, 2)),\n"
        "    nn.utils.parametrizations.spectral_norm(nn.Linear(2, 2)),\n"
        "    nn.TransformerEncoderLayer(2, 1, 4),\n"
        "    torch.jit.script(nn.BatchNorm1d(2)),\n"
        "    torch.compile(nn.Linear(2, 2), backend='eager'),\n"
        ")",
        "shift = self.rest(self.lazy(self.rnn(x)[0]))",
        "super().update(batch)",
    ),
    "torchs-averaging-and-schedules": (
        "self.mean = torch.optim.swa_utils.AveragedModel(self.backbone)\n"
        "self.own = torch.optim.AdamW(self.backbone.parameters())\n"
        "self.cycle = torch.optim.lr_scheduler.OneCycleLR(self.own, 0.01, 12)\n"
        "self.decay = torch.optim.lr_scheduler.LambdaLR(self.own, lambda t: 0.9**t)",
        "shift = self.mean(x).mean().detach()",
        "self.own.zero_grad(); self.loss(batch).backward(); self.own.step()\n"
        "self.cycle.step(); self.decay.step(); self.mean.update_parameters(self.backbone)",
    ),
    "the-last-batch": (
        "self.last = None",
        "",
        "super().update(self.last or batch); self.last = batch",
    ),
}


def sweep_of(init="", shift="", update="", methods=""):
    if update:
        methods += "def update(self, batch):\n" + textwrap.indent(update, " " * 4)
    parts = {"init": (init, 8), "shift": (shift, 8), "methods": (methods, 4)}
    code = TEMPLATE.format(**{k: textwrap.indent(text, " " * n) for k, (text, n) in parts.items()})
    Path("mine.py").write_text(code)
    return {"plugins": [str(TOYS), "mine.py"], "algorithms": ["Mine"]}


@pytest.mark.parametrize("name", IN_FORWARD | IN_UPDATE)
def test_resuming_restores_it(name):
    keys = sweep_of(*(IN_FORWARD | IN_UPDATE)[name])
    assert_same_evaluations(finish(interrupted_at(6, **keys)), finish(trainer_of(**keys)))


@pytest.mark.parametrize("name", IN_FORWARD | IN_UPDATE)
def test_evaluating_leaves_it_alone(name):
    keys = sweep_of(*(IN_FORWARD | IN_UPDATE)[name])
    often, once = (finish(trainer_of(**keys, eval_every=n)) for n in (1, 12))
    np.testing.assert_array_equal(often.sums["loss"][:, -1], once.sums["loss"][:, -1])


@pytest.mark.parametrize("name", IN_FORWARD)
def test_it_carries_nothing_from_the_target_to_the_sources(name):
    keys = sweep_of(*IN_FORWARD[name])
    tables = (f"[dataset.Blobs]\nsizes = [{target}, 45, 50, 80]" for target in (60, 600))
    first, second = (finish(trainer_of(table, **keys)).by_split() for table in tables)
    for source in ("east", "south", "west"):
        np.testing.assert_array_equal(first[source, "out"]["loss"], second[source, "out"]["loss"])


def test_adapting_with_an_optimizer_while_predicting_is_undone_too():
    shift = (
        "if not self.training:\n"
        "    with torch.enable_grad(): self.minimize(self.backbone(x).softmax(1).square().sum())"
    )
    often, once = (finish(trainer_of(**sweep_of("", shift), eval_every=n)) for n in (1, 12))
    np.testing.assert_array_equal(often.sums["loss"][:, -1], once.sums["loss"][:, -1])


@pytest.mark.parametrize(
    ("init", "update", "named"),
    [
        ("self.ticks = itertools.count()", "next(self.ticks)", r"self\.ticks"),
        ("self.ring = itertools.cycle([1, 2])", "next(self.ring)", r"self\.ring"),
        ("self.raw = [bytearray()]", "self.raw[0].append(1)", r"self\.raw\[0\]"),
        ("self.act = F.relu", "self.act = F.silu", r"self\.act"),
        ("", "self.backbone.register_forward_hook(lambda *_: None)", r"hook.*self\.backbone"),
    ],
)
def test_what_cannot_be_restored_is_named(init, update, named):
    with pytest.raises(NotResumableError, match=named):
        interrupted_at(3, **sweep_of(init, update=f"{update}; super().update(batch)"))


TICKING = ("self.ticks, self.n = itertools.count(), 0", "shift = next(self.ticks); self.n += 1")


def test_what_cannot_be_undone_after_evaluating_fails_the_run():
    with pytest.raises(RuntimeError, match="predicting changed an object of type count"):
        finish(trainer_of(**sweep_of(*TICKING)))


def test_extra_state_answers_for_anything_else():
    methods = (
        "def get_extra_state(self): return self.n\n"
        "def set_extra_state(self, n): self.ticks = itertools.count(n)"
    )
    keys = sweep_of(*TICKING, methods=methods)
    resumed, once = finish(interrupted_at(6, **keys)), finish(trainer_of(**keys, eval_every=12))
    np.testing.assert_array_equal(resumed.sums["loss"][:, -1], once.sums["loss"][:, -1])


def test_a_checkpoint_cannot_run_code():
    class Trap:
        def __reduce__(self):
            return Path.touch, (Path("sprung").absolute(),)

    file = io.BytesIO()
    torch.save({"rest": Trap()}, file)
    file.seek(0)
    with pytest.raises(pickle.UnpicklingError):
        trainer_of().restore(file)
    assert not Path("sprung").exists()
