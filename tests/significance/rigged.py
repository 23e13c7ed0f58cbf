"""A plugin file of algorithms whose true differences are known."""

import numpy as np
import torch
import torch.nn.functional as F

import dgbench as dg


class Fixed(dg.Dataset):
    """The same examples in every trial. The sign of the first input is the class."""

    class Options(dg.Options):
        seed: int = 0

    domains = ("a", "b", "c")
    classes = ("low", "high")
    input_shape = (2,)
    backbone = "mlp"
    steps = 2
    eval_every = 2
    space = {"batch_size": 8}

    def examples(self, domain, trial):
        x = np.random.default_rng(dg.derive_seed(self.options.seed, domain)).normal(size=(100, 2))
        return dg.Examples(x, (x[:, 0] > 0).astype(int))


class Guess(dg.Algorithm):
    """Reads the class from the second input, which says nothing of it."""

    column = 1

    def loss(self, batch):
        return F.cross_entropy(self.backbone(batch.x), batch.y)

    def forward(self, x):
        return torch.stack([-x[:, self.column], x[:, self.column]], dim=1)


class Same(Guess):
    pass


class Right(Guess):
    column = 0
