"""Helpers to compute gradients directly, step with them, and change weights temporarily."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import nn

import dgbench as dg
from dgbench_plugins.toolkit.passes import label_loss, minibatches

#: One tensor for each trainable parameter.
Gradient = Sequence[torch.Tensor]


def trainable(network: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in network.parameters() if parameter.requires_grad]


def gradient_of(loss: torch.Tensor, network: nn.Module, create_graph: bool = False) -> Gradient:
    return torch.autograd.grad(
        loss, trainable(network), create_graph=create_graph, materialize_grads=True
    )


def domain_gradients(
    network: nn.Module, batch: dg.Batch, create_graph: bool = False
) -> tuple[torch.Tensor, Gradient]:
    """Each domain's risk, and its gradient: [domains, *shape] for each trainable parameter."""
    risks, gradients = [], []
    for x, y in minibatches(network, batch):
        risks.append(label_loss(network(x), y))
        gradients.append(gradient_of(risks[-1], network, create_graph))
    return torch.stack(risks), [torch.stack(each) for each in zip(*gradients, strict=True)]


def step_with(optimizer: torch.optim.Optimizer, network: nn.Module, gradient: Gradient) -> None:
    for parameter, slope in zip(trainable(network), gradient, strict=True):
        parameter.grad = slope
    optimizer.step()


def norm(tensors: Iterable[torch.Tensor]) -> torch.Tensor:
    """The Euclidean norm of all their entries together."""
    length: torch.Tensor = torch.stack([each.norm() for each in tensors]).norm()
    return length


@contextmanager
def keeping_weights(network: nn.Module) -> Iterator[None]:
    """Restores the trainable parameters exactly when the block ends."""
    weights = [parameter.detach() for parameter in trainable(network)]
    before = [weight.clone() for weight in weights]
    yield
    for weight, value in zip(weights, before, strict=True):
        weight.copy_(value)
