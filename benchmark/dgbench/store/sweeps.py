"""The sweeps that have been launched."""

import json
import re
import secrets
import shutil
import time
from contextlib import suppress
from pathlib import Path

from dgbench.errors import InputError
from dgbench.files import names_in, replacing, write_atomically
from dgbench.planning.plan import Plan
from dgbench.seeds import digest
from dgbench.store.launches import Launch as Launch
from dgbench.store.launches import read_plan
from dgbench.store.lease import Holder


class Sweeps:
    def __init__(self, root: Path) -> None:
        self._root, self._folder = root, root / "sweeps"

    def names(self) -> list[str]:
        folders = [self._folder / folder for folder in names_in(self._folder)]
        return [_name_of(folder) for folder in folders if (folder / "plan.json").exists()]

    def plan(self, name: str) -> Plan | None:
        """The sweep as it was last launched."""
        file = self.folder_of(name) / "plan.json"
        # The store may have been moved since the launch.
        return read_plan(file).with_inputs_in(self.inputs_of(name)) if file.exists() else None

    def readable_plans(self) -> list[Plan]:
        """Those of all sweeps, except the damaged ones."""
        plans = []
        for folder in names_in(self._folder):
            with suppress(InputError, FileNotFoundError, NotADirectoryError):
                plans.append(read_plan(self._folder / folder / "plan.json"))
        return plans

    def hand_over(self, plan: Plan, name: str) -> None:
        """Saves the plan under a second name too, and moves its logs and inputs there."""
        self.save(plan.named(name))
        for part in ("inputs", "launches"):
            with suppress(FileNotFoundError):
                (self.folder_of(plan.origin.name) / part).rename(self.folder_of(name) / part)

    def save(self, plan: Plan) -> None:
        folder = self.folder_of(plan.origin.name)
        write_atomically(folder / "plan.json", plan.model_dump_json().encode())
        write_atomically(folder / "name", json.dumps(plan.origin.name).encode())

    def keep_inputs(self, plan: Plan) -> Plan:
        """Copies the data and classes given in Python to the store. Returns the updated plan."""
        inputs, folder = plan.origin.python, self.inputs_of(plan.origin.name)
        if not inputs or Path(inputs.folder) == folder:
            return plan
        for file in inputs.files:
            with file.open("rb") as source, replacing(folder / file.name) as copy:
                shutil.copyfileobj(source, copy)
        plan = plan.with_inputs_in(folder)
        assert plan.origin.python
        plan.origin.python.trust_pickle(from_now_on=True)
        return plan

    def inputs_of(self, name: str) -> Path:
        return self.folder_of(name) / "inputs"

    def new_launch(self, plan: Plan) -> Launch:
        now = time.time_ns()
        stamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime(now // 10**9))
        name = f"{stamp}.{now // 10**6 % 1000:03}-{secrets.token_hex(3)}"
        launch = Launch(self.folder_of(plan.origin.name) / "launches" / name)
        launch.save_plan(plan)
        return launch

    def launch_of(self, holder: Holder) -> Launch:
        return Launch(self._root / holder.launch)

    def launches(self, name: str) -> list[Launch]:
        """Oldest first."""
        folder = self.folder_of(name) / "launches"
        return [Launch(folder / launch) for launch in names_in(folder)]

    def folder_of(self, name: str) -> Path:
        return self._folder / folder_name(name)


def folder_name(sweep: str) -> str:
    folded = sweep.casefold()
    safe = re.sub(r"[^a-z0-9_-]", "_", folded)[:60]
    return safe if safe == folded else f"{safe}-{digest(folded)[:8]}"


def _name_of(folder: Path) -> str:
    try:
        return str(json.loads((folder / "name").read_bytes()))
    except (OSError, ValueError):  # the name file is only a shortcut; the plan has the name too
        return read_plan(folder / "plan.json").origin.name
