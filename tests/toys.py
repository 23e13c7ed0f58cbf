"""A plugin file of small datasets and awkward algorithms, for tests to name in their sweeps."""

import ctypes
import errno
import multiprocessing
import os
import random
import signal
import time
from pathlib import Path

import numpy as np
import psutil
import torch
import torch.nn.functional as F

import dgbench as dg


class Blobs(dg.Dataset):
    """Three overlapping classes in the plane, shifted from one domain to the next."""

    class Options(dg.Options):
        sizes: list[int] = [60, 45, 50, 80]
        scramble: str = ""

    domains = ("north", "east", "south", "west")
    classes = ("cat", "dog", "eel")
    input_shape = (2,)
    backbone = "mlp"
    steps = 12
    eval_every = 4
    space = {"batch_size": 8}

    def examples(self, domain, trial):
        position = self.domains.index(domain)
        generator = np.random.default_rng(dg.derive_seed("blobs", domain, trial))
        y = np.arange(self.options.sizes[position]) % 3
        x = np.array([[0, 0], [2, 0], [0, 2]])[y] + 0.3 * position
        x = x + generator.normal(size=x.shape)
        if domain == self.options.scramble:
            y = (y + generator.integers(1, 3, size=len(y))) % 3
        return dg.Examples(x, y)


class Drawn(Blobs):
    """Two targets, drawn anew for each trial."""

    def targets(self, trial):
        return {"drawn": [self.domains[trial % 4], self.domains[(trial + 1) % 4]]}


class Squares(Blobs):
    """The same points as small images, for the methods that need a convolution."""

    input_shape = (1, 10, 10)
    backbone = "mnistr-cnn"

    def examples(self, domain, trial):
        points = super().examples(domain, trial)
        return dg.Examples(np.tile(points.x, 50).reshape(-1, *self.input_shape), points.y)


class Plain(dg.Algorithm):
    def loss(self, batch):
        return F.cross_entropy(self(batch.x), batch.y)


class Stateful(dg.Algorithm):
    """Keeps state in every way that ordinary PyTorch code does, and lets all of it matter."""

    def __init__(self, setup):
        super().__init__(setup)
        self.norm = torch.nn.BatchNorm1d(2)
        self.register_buffer("grown", torch.zeros(0))
        self.register_buffer("fleeting", torch.zeros(()), persistent=False)
        self.scale = torch.ones((), requires_grad=True)
        self.own_optimizer = torch.optim.Adam([self.scale], lr=0.05)
        self.schedule = torch.optim.lr_scheduler.StepLR(self.own_optimizer, 3, 0.5)
        self.count = 0
        self.recent = []
        self.average = np.float64(0)
        self.seen = set()

    def get_extra_state(self):
        return sorted(self.seen)

    def set_extra_state(self, state):
        self.seen = set(state)

    def forward(self, x):
        noise = 0.1 * torch.randn_like(x)  # drawn in evaluation too
        return self.backbone(self.norm(x) + noise) * self.scale

    def update(self, batch):
        if self.step == 2:
            self.norm.eval()
            self.backbone.stages[0].requires_grad_(False)
        if self.step == 3:
            self.optimizers["main"] = self.make_optimizer(self.parameters(), lr=0.02)
        second = self.draw()
        self.count += 1
        self.seen.update(second.index.tolist())
        self.grown = torch.cat([self.grown, batch.x[0]])
        self.fleeting += 0.1
        self.average = 0.5 * self.average + np.random.rand()
        weight = 1 + random.random() + self.average + self.count + len(self.seen) + sum(self.recent)
        risk = F.cross_entropy(self(batch.x), batch.y)
        other = F.cross_entropy(self(second.x + self.grown.mean() + self.fleeting), second.y)
        self.own_optimizer.zero_grad()
        self.minimize(risk + other * float(weight) / 50)
        self.own_optimizer.step()
        self.schedule.step()
        self.recent = [*self.recent[-2:], risk.item()]
        self.log(risk=risk)


def worker_id():
    """Of the worker that this process is a fork of."""
    process = psutil.Process()
    for _ in multiprocessing.current_process()._identity:
        process = process.parent() or process  # a killed worker's fork may outlive it for a step
    return process.pid


def parent_of_worker():
    return psutil.Process(int(os.environ.get("TOY_PROXY") or worker_id())).ppid()


class Slow(Stateful):
    """Takes TOY_SECONDS a step until told to `hurry`, and notes each in the file TOY_LEDGER."""

    def update(self, batch):
        if not Path("hurry").exists():
            time.sleep(float(os.environ.get("TOY_SECONDS", "0")))
        super().update(batch)
        if gpus := os.environ.get("TOY_GPUS"):
            Path(gpus, f"{worker_id()} {os.environ.get('CUDA_VISIBLE_DEVICES')}").touch()
        if Path("parents").exists():
            Path("parents", f"{worker_id()} {parent_of_worker()}").touch()
        if ledger := os.environ.get("TOY_LEDGER"):
            with Path(ledger).open("a") as file:
                file.write(f"{worker_id()} {self.step}\n")


class Faulty(Plain):
    """Goes wrong at a given step, unless the file TOY_CURE exists."""

    space = {
        "how": "raise",
        "at": 6,
    }

    def loss(self, batch):
        cure = os.environ.get("TOY_CURE")
        if self.step == self.hparams["at"] and not (cure and Path(cure).exists()):
            match self.hparams["how"]:
                case "raise":
                    raise RuntimeError("the toy broke")
                case "exit":
                    raise SystemExit(0)
                case "segfault":
                    os.kill(os.getpid(), signal.SIGSEGV)
                case "take-the-job-down":
                    os.kill(parent_of_worker(), signal.SIGKILL)
                    os.kill(os.getpid(), signal.SIGKILL)
                case "no-room":
                    raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))
                case "no-memory":
                    raise torch.cuda.OutOfMemoryError("the toy is too big")
                case "deadlock":  # in C, where no signal handler runs
                    mutex = ctypes.create_string_buffer(64)
                    for _ in range(2):
                        ctypes.CDLL(None).pthread_mutex_lock(mutex)
                case "hang":
                    time.sleep(600)
                case "nan":
                    return super().loss(batch) * torch.nan
        return super().loss(batch)


class Picky(Plain):
    min_domains = 3
    warmup = ("warmup_steps",)
    space = {
        "warmup_steps": dg.LogUniform(1, 100, default=5, integer=True),
        "activation": dg.Choice(["relu", "tanh"], default="relu"),
        "flipped": True,
    }

    @classmethod
    def check(cls, dataset):
        if len(dataset.input_shape) != 1:
            raise dg.InputError("it takes vectors")


class TwoFolds(dg.SelectionRule):
    def extra_runs(self, domains):
        return [dg.ExtraRun(fold=(k, 2)) for k in range(2)]

    def scores(self, candidate):
        runs = candidate.extra.values()
        by_fold = [candidate.score(run.pooled(candidate.sources, "fold")) for run in runs]
        return dict(zip(candidate.main.steps, np.mean(by_fold, axis=0), strict=True))
