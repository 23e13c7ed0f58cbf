"""A row's refinements in order, with what they declare and the settings that they try."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dgbench import names
from dgbench.api.space import SHARED_SPACE, Hyperparameter
from dgbench.errors import InputError, blaming
from dgbench.planning.search import own_space
from dgbench.planning.spec import Component
from dgbench.plugin_code.records import REFINEMENT_ROLES
from dgbench.registry import Registry

if TYPE_CHECKING:
    from dgbench import Algorithm, Refinement


@dataclass(frozen=True)
class Stage:
    name: str
    cls: "type[Refinement]"

    @property
    def component(self) -> Component:
        return Component(name=self.name, version=self.cls.version)

    @property
    def space(self) -> dict[str, Hyperparameter]:
        return own_space(self.cls.space)


@dataclass(frozen=True)
class Chain:
    stages: tuple[Stage, ...]

    @property
    def space(self) -> dict[str, Hyperparameter]:
        return {name: each for stage in self.stages for name, each in stage.space.items()}

    @property
    def needs_weights(self) -> bool:
        return any(stage.cls.needs != "predictions" for stage in self.stages)

    @property
    def combines(self) -> bool:
        return any(stage.cls.combines for stage in self.stages)

    @property
    def fits_on_validation(self) -> bool:
        return any(stage.cls.fits_on_validation for stage in self.stages)

    @property
    def uses_target_inputs(self) -> bool:
        return self.stages[-1].cls.uses_target_inputs

    def check_order(self) -> None:
        """Raises InputError unless each stage can take what the one before it makes."""
        from dgbench.api.refinement import Refinement

        for earlier, later in itertools.combinations(self.stages, 2):
            if earlier.name == later.name:
                raise InputError(f"{later.name} is listed twice")
            if earlier.cls.uses_target_inputs:
                raise InputError(f"{earlier.name} adapts as it predicts, so it has to come last")
            if earlier.cls.combines and later.cls.combines:
                raise InputError(f"{earlier.name} leaves one model, so {later.name} has no others")
            if later.cls.needs == "backbone" and earlier.cls.forward is not Refinement.forward:
                raise InputError(
                    f"{later.name} needs one network's features and head, which {earlier.name} "
                    "does not leave"
                )
            if both := earlier.cls.space.keys() & later.cls.space.keys():
                raise InputError(
                    f"{earlier.name} and {later.name} both have a setting {names.listing(both)}"
                )

    def check_takes(self, name: str, algorithm: "type[Algorithm]") -> None:
        from dgbench.api.algorithm import Algorithm

        for stage in self.stages:
            if stage.cls.needs != "predictions" and algorithm.is_fitted_at_once:
                raise InputError(f"{stage.name} needs a network's weights, and {name} has none")
            if stage.cls.needs == "backbone" and algorithm.forward is not Algorithm.forward:
                raise InputError(
                    f"{stage.name} needs one network's features and head, and {name} predicts "
                    "with a `forward` of its own"
                )


def chain_of(registry: Registry, typed: Sequence[str]) -> Chain:
    if len(typed) > len(REFINEMENT_ROLES):
        raise InputError(f"a row can have at most {len(REFINEMENT_ROLES)} refinements")
    stages = tuple(
        Stage(registry.find("refinement", name).name, registry.load("refinement", name))
        for name in typed
    )
    for stage in stages:
        with blaming(stage.name):
            stage.cls.check_definition()
            if shared := stage.space.keys() & SHARED_SPACE.keys():
                raise InputError(f"its setting {names.listing(shared)} is its base's; rename it")
    (chain := Chain(stages)).check_order()
    return chain
