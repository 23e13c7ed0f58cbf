"""A plugin file of refinements, each of which uses one part of the interface."""

import os
import signal
from pathlib import Path

import torch
import torch.nn.functional as F

import dgbench as dg
from dgbench_plugins.algorithms.erm import ERM


class Mean(dg.Refinement):
    combines = True

    @classmethod
    def check(cls, base):
        if len({network.feature_dim for network in base.networks()}) > 1:
            raise dg.InputError("its networks differ in shape")

    def fit(self, members, sources):
        states = [member.load().state_dict() for member in members]
        self.model.load_state_dict({k: sum(s[k] for s in states) / len(states) for k in states[0]})


class Prior(dg.Refinement):
    """Adds a multiple of the log of each class's share of the training rows."""

    space = {"strength": dg.Choice([0.0, 30.0], default=0.0, minimum=0)}

    def build(self, members):
        super().build(members)
        self.register_buffer("shift", torch.zeros(3))

    def fit(self, members, sources):
        shares = sources.training.y.bincount() / len(sources.training)
        self.shift.copy_(self.hparams["strength"] * shares.log())

    def forward(self, x):
        return self.model(x) + self.shift


class ByHeart(dg.Refinement):
    """Knows the label of every row that it was fitted on, and says "cat" for any other."""

    fits_on_validation = True

    @classmethod
    def check_validation(cls, labels):
        if labels.y.bincount(minlength=3).min() < 1:
            raise dg.InputError("a class has no rows")

    def fit(self, members, sources):
        self.x, self.y = sources.validation.x.apply(torch.clone), sources.validation.y

    def forward(self, x):
        is_known = (x[:, None] == self.x).all(dim=2)
        return is_known.float() @ F.one_hot(self.y, 3).float() + torch.tensor([0.5, 0, 0])


class Centred(dg.Refinement):
    """Takes off the mean logits of the rows that it predicts."""

    needs = "predictions"
    uses_target_inputs = True

    def adapt(self, inputs):
        assert not hasattr(self, "mean")
        self.mean = inputs.apply(self.model).mean(dim=0)

    def forward(self, x):
        return self.model(x) - self.mean


class Drifting(dg.Refinement):
    """Changes as it predicts, and does not say so."""

    seen = 0

    def forward(self, x):
        self.seen += 1
        return self.model(x) * self.seen


class OnFeatures(dg.Refinement):
    needs = "backbone"


class Mortal(dg.Refinement):
    """Notes each batch, and is killed at the third."""

    def forward(self, x):
        with Path("batches").open("a") as file:
            file.write(".")
        if Path("batches").read_text() == "...":
            os.kill(os.getpid(), signal.SIGKILL)
        return self.model(x)


class Narrow(ERM):
    space = {"lr": dg.Choice([1e-3, 2e-3], default=1e-3)}
    refine = ("Mean",)


class Widths(dg.Backbone):
    space = {"width": dg.Choice([4, 6], default=4)}

    def build(self):
        self.feature_dim = self.hparams["width"]
        self.stages = torch.nn.Sequential(torch.nn.Linear(2, self.feature_dim), torch.nn.Tanh())
        self.head = torch.nn.Linear(self.feature_dim, self.n_classes)
