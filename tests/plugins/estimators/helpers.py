import numpy as np
import safetensors.torch
import torch

import dgbench as dg


def blank(cls, n_inputs, n_classes, **hparams):
    """`n_classes` of 1 is a regression."""
    task = dg.Task(
        input_shape=(n_inputs,),
        classes=tuple(map(str, range(n_classes))),
        domains=("only",),
        steps=1,
        n_examples=1,
        joint=torch.ones(1, n_classes),
        kind="regression" if n_classes == 1 else "classification",
    )
    defaults = {name: each.default for name, each in cls.space.items()}
    np.random.seed(0)
    return cls.create(
        dg.Setup(task=task, hparams=defaults | hparams, make_backbone=None, draw=None)
    )


def fitted(cls, x, y, n_classes, **hparams):
    estimator, zeros = blank(cls, x.shape[1], n_classes, **hparams), torch.zeros(len(y)).long()
    x, y = torch.tensor(x), torch.tensor(y)
    estimator.update(dg.Batch(x=x, y=y, domain=zeros, index=zeros, sizes=(len(y),)))
    estimator.step = 1
    return estimator


def reloaded(estimator):
    [n_inputs] = estimator.task.input_shape
    other = blank(type(estimator), n_inputs, estimator.task.n_classes)
    other.load_state_dict(safetensors.torch.load(safetensors.torch.save(estimator.state_dict())))
    return other


def problem(n_classes, rows=90, columns=4, seed=0):
    """The values are rounded, so that many are equal, and some lie on a threshold."""
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(rows, columns)).round(1).astype(np.float32)
    y = (x[:, 0] - x[:, -1] ** 2 + generator.normal(0, 0.5, rows)).astype(np.float32)
    return x, y if n_classes == 1 else y.argsort().argsort() * n_classes // rows
