"""The base class of label-hierarchy tasks whose domains differ in one number, e."""

from collections.abc import Sequence
from typing import Annotated, TypeAlias

from pydantic import Field

import dgbench as dg

Rows: TypeAlias = Annotated[int, Field(ge=2, le=10**6)]
MAX_DOMAINS = 100


class HierarchyTask(dg.Dataset):
    backbone = "mlp"
    sampler = "full"

    def set_domains(
        self, exact: float | Sequence[float], coarse: Sequence[float], target: float
    ) -> None:
        """Names the domains `exact:E`, `coarse:E` and `target:E`. Each has its own sample."""
        roles = {
            "exact": exact if isinstance(exact, Sequence) else [exact],
            "coarse": coarse,
            "target": [target],
        }
        if not roles["exact"]:
            raise dg.InputError("there is no exact domain to learn the classes from")
        self.e_of = {f"{role}:{e + 0:.12g}": e for role, values in roles.items() for e in values}
        if len(self.e_of) < sum(map(len, roles.values())):
            raise dg.InputError("`exact` and `coarse` should each list different values")
        if len(self.e_of) > MAX_DOMAINS:
            raise dg.InputError(f"there can be at most {MAX_DOMAINS} domains")
        self.domains = tuple(self.e_of)
        self.coarse_domains = [name for name in self.domains if name.startswith("coarse")]
        self.allowed_targets = self.domains[-1:]
        self.table_notes = [
            f"The target's e = {target:g} is also {kind} domain's, so it is not unseen."
            for role, kind in {"exact": "an exact", "coarse": "a coarse"}.items()
            if target in roles[role]
        ]
