"""Runs a class that was written for DomainBed, on the sweep's backbone.

    class Mine(domainbed.Adapter):
        wraps = MyOldClass
        space = {"my_lambda": dg.LogUniform(0.1, 10, default=1.0)}

The old class may go on importing DomainBed, or take `Algorithm`, `ERM` and `networks` from here.
"""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any, ClassVar, TypeVar
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import nn

import dgbench as dg
from dgbench_plugins.toolkit.networks import mlp, nonlinear_head

#: DomainBed gives these to every algorithm, as well as `lr`, `batch_size` and `weight_decay`.
_ALWAYS_GIVEN = {
    "nonlinear_classifier": False,
    "class_balanced": False,
    "data_augmentation": False,
    "resnet18": False,
    "resnet_dropout": 0.0,
}
_Part = TypeVar("_Part", bound=nn.Module)
_current: ContextVar["Adapter"] = ContextVar("adapter")


class Adapter(dg.Algorithm):
    """Calls `update(minibatches)` and `predict(x)` of the class that it `wraps`.

    That class's first `Featurizer` and `Classifier` are the two parts of the sweep's backbone, so
    it starts from the same weights as every other algorithm. It keeps its own optimizers.
    """

    wraps: ClassVar[type]
    #: Set it for a class that asks for no `Featurizer`. Tables then say that its network differs.
    own_network: ClassVar[bool] = False
    needs_even_batches = True
    fixed_optimizer = "the optimizer in its own code"

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if vars(cls).get("own_network"):
            cls.table_notes = (*cls.table_notes, "has a network of its own, and not the backbone")

    def __init__(self, setup: dg.Setup) -> None:
        super().__init__(setup)
        # The two parts are handed out separately, so that neither holds the other's parameters.
        head, self.backbone.head = self.backbone.head, nn.Identity()
        self._unlent_head: list[nn.Module] = [head]  # a list, so it is not a submodule
        self._spare_heads: list[nn.Module] | None = []
        self._make_backbone, self._featurizers_made = setup.make_backbone, 0
        task, hparams = self.task, _ALWAYS_GIVEN | self.hparams
        with self._lending():
            self.wrapped = self.wraps(task.input_shape, task.n_classes, task.n_domains, hparams)
        self._unlent_head.clear()
        spare_heads, self._spare_heads = self._spare_heads or [], None
        kept = list(self.wrapped.modules())
        backbone = _as_first(self.backbone, [m.backbone for m in kept if isinstance(m, Featurizer)])
        has_head = _as_first(head, [m for m in kept if m is head or m in spare_heads]) is not None
        if backbone is None:
            self.backbone.requires_grad_(False)
        else:
            self.backbone = backbone
        # A linear head of its own differs from the backbone's only in its initial weights.
        has_head = has_head or isinstance(head, nn.Linear) or bool(hparams["nonlinear_classifier"])
        if (backbone is None or not has_head) and not self.own_network:
            raise dg.InputError(
                f"{self.wraps.__name__} keeps no `networks."
                f"{'Featurizer' if backbone is None else 'Classifier'}`, so it would not train the "
                "sweep's backbone. Use one, or set `own_network = True`"
            )

    @classmethod
    def check_definition(cls) -> None:
        super().check_definition()
        old = getattr(cls, "wraps", None)
        is_module = isinstance(old, type) and issubclass(old, nn.Module)
        if not (is_module and hasattr(old, "update") and hasattr(old, "predict")):
            raise dg.InputError(
                "`wraps` should be a torch Module class with `update` and `predict`"
            )

    def configure_optimizers(self) -> dict[str, torch.optim.Optimizer]:
        return {}

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.wrapped.predict(x)
        return logits

    def update(self, batch: dg.Batch) -> Mapping[str, float]:
        minibatches = list(zip(batch.by_domain(batch.x), batch.by_domain(batch.y), strict=True))
        with self._lending():  # some build a network in every step
            return dict(self.wrapped.update(minibatches) or {})

    def lend_stages(self, input_shape: tuple[int, ...]) -> dg.Backbone:
        """Returns a backbone with no head. The first call returns this algorithm's own."""
        self._featurizers_made += 1
        if self._featurizers_made == 1 and input_shape == self.task.input_shape:
            return self.backbone
        another = self._make_backbone(input_shape=input_shape)
        another.head = nn.Identity()
        if self._featurizers_made == 1:
            self.backbone = another
        return another

    def lend_head(self, inputs: int, outputs: int) -> nn.Module:
        """Returns a head like the backbone's if the sizes match, and otherwise a linear layer.

        The first matching call returns the backbone's own head. Later calls return new ones.
        """
        if (inputs, outputs) != (self.backbone.feature_dim, self.task.n_classes):
            return nn.Linear(inputs, outputs)
        if self._unlent_head:
            return self._unlent_head.pop()
        another = self._make_backbone().head
        if self._spare_heads is not None:
            self._spare_heads.append(another)
        return another

    @contextmanager
    def _lending(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(_current.reset, _current.set(self))
            # Patch `domainbed.networks` itself, and the modules that imported names from it.
            homes = {"domainbed.networks", *(base.__module__ for base in self.wraps.__mro__)}
            for module in filter(None, map(sys.modules.get, homes)):
                for name in ("Featurizer", "Classifier"):
                    if getattr(vars(module).get(name), "__module__", "") == "domainbed.networks":
                        stack.enter_context(patch.object(module, name, getattr(networks, name)))
            yield


class Featurizer(nn.Module):
    """The stages of the sweep's backbone."""

    def __init__(self, input_shape: Sequence[int], hparams: Mapping[str, Any]) -> None:
        super().__init__()
        self.backbone = _adapter().lend_stages(tuple(input_shape))
        self.n_outputs = self.backbone.feature_dim

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.backbone.features(x)


def Classifier(in_features: int, out_features: int, is_nonlinear: bool = False) -> nn.Module:
    if is_nonlinear:
        return nonlinear_head(in_features, out_features)
    return _adapter().lend_head(in_features, out_features)


class MLP(nn.Module):
    def __init__(self, n_inputs: int, n_outputs: int, hparams: Mapping[str, Any]) -> None:
        super().__init__()
        shape = (hparams[f"mlp_{name}"] for name in ("width", "depth", "dropout"))
        self.layers, self.n_outputs = mlp(n_inputs, n_outputs, *shape), n_outputs

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = self.layers(x)
        return outputs


networks = SimpleNamespace(Featurizer=Featurizer, Classifier=Classifier, MLP=MLP)


class Algorithm(nn.Module):
    """Stands in for DomainBed's base class."""

    def __init__(
        self,
        input_shape: Sequence[int],
        num_classes: int,
        num_domains: int,
        hparams: dict[str, Any],
    ) -> None:
        super().__init__()
        self.hparams = hparams


class ERM(Algorithm):
    """Stands in for DomainBed's ERM, with the attributes that its subclasses rely on."""

    def __init__(
        self,
        input_shape: Sequence[int],
        num_classes: int,
        num_domains: int,
        hparams: dict[str, Any],
    ) -> None:
        super().__init__(input_shape, num_classes, num_domains, hparams)
        self.featurizer = Featurizer(input_shape, hparams)
        width, is_nonlinear = self.featurizer.n_outputs, hparams["nonlinear_classifier"]
        self.classifier = Classifier(width, num_classes, is_nonlinear)
        self.network = nn.Sequential(self.featurizer, self.classifier)
        shared = {name: hparams[name] for name in ("lr", "weight_decay")}
        self.optimizer = torch.optim.Adam(self.network.parameters(), **shared)

    def update(
        self, minibatches: Sequence[tuple[torch.Tensor, torch.Tensor]], unlabeled: object = None
    ) -> dict[str, float]:
        x, y = map(torch.cat, zip(*minibatches, strict=True))
        self.optimizer.zero_grad()
        (risk := F.cross_entropy(self.predict(x), y)).backward()
        self.optimizer.step()
        return {"loss": risk.item()}

    def predict(self, x: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.network(x)
        return logits


def _as_first(first: _Part, kept: Sequence[_Part]) -> _Part | None:
    """Returns the part that the wrapped class kept, or None if it kept none.

    If that is a new part with the same shapes as `first`, it gets the weights of `first`.
    """
    if not kept or first in kept:
        return first if kept else None
    shapes = [[p.shape for p in each.parameters()] for each in (first, kept[0])]
    if shapes[0] == shapes[1]:
        kept[0].load_state_dict(first.state_dict())
    return kept[0]


def _adapter() -> Adapter:
    if (adapter := _current.get(None)) is None:
        raise RuntimeError("these networks can be built only by a class that an Adapter wraps")
    return adapter
