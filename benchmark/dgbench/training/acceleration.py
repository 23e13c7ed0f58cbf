"""The options `precision` and `compile`. They apply to a backbone's stages while these train.

Heads, penalties and evaluation stay in float32, so a rule compares all runs alike.
"""

from collections import OrderedDict
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import nn

from dgbench.api.backbone import Backbone
from dgbench.errors import InputError
from dgbench.planning.spec import RunSpec


class QuickStages(nn.Sequential):
    in_bf16 = is_compiled = False

    def forward(self, input: Any) -> Any:
        if not self.training:
            return _run_stages(self, input)
        # Compiled code would skip hooks added after compiling, such as MixStyle's.
        compiles = self.is_compiled and not any(map(_has_hooks, self.modules()))
        forward = _compiled_forward() if compiles else _run_stages
        # Autocast's cache is off, since weights may change between two passes.
        with torch.autocast(input.device.type, torch.bfloat16, self.in_bf16, cache_enabled=False):
            output = forward(self, input)
        return output.float() if self.in_bf16 else output


def accelerated(backbone: Backbone, spec: RunSpec) -> Backbone:
    if spec.precision == "bf16" or spec.compile:
        if type(backbone.stages) is not nn.Sequential:
            raise InputError("`precision` and `compile` need `stages` to be a plain nn.Sequential")
        backbone.stages = stages = QuickStages(OrderedDict(backbone.stages._modules))
        stages.in_bf16, stages.is_compiled = spec.precision == "bf16", spec.compile
    return backbone


def _has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


@cache
def _compiled_forward() -> Callable[..., Any]:
    return torch.compile(_run_stages)


def _run_stages(stages: nn.Sequential, x: Any) -> Any:
    for stage in stages:
        x = stage(x)
    return x
