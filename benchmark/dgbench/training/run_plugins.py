"""The plugins that a process has loaded for its runs, and the record of their code."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from dgbench.planning.algorithms import algorithm_entry
from dgbench.planning.plan import Plan, Run
from dgbench.planning.sweep_file import folder_of
from dgbench.plugin_code.changes import CodeCheck, disagreements, read_record
from dgbench.plugin_code.planned import KIND_OF, outside_code
from dgbench.plugin_code.recording import record_code
from dgbench.plugin_code.records import CodeRecord, FileRecord, PluginCode, Role
from dgbench.plugin_code.source_hash import source_hash_if_outside
from dgbench.plugin_code.watch import Watcher
from dgbench.registry import Registry


class RunPlugins:
    """Imports an outside plugin only when a run uses it, so that it cannot affect the others."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self.watcher = plan, Watcher(plan.has_outside_code)
        self.registry = Registry(map(Path, plan.plugin_files), only=())
        self.registry.include(lambda plugin: plugin.is_built_in)
        # By the plugins' names. They are worked out on loading, since files may be edited later.
        self._code: dict[tuple[tuple[Role, str], ...], tuple[PluginCode, ...]] = {}
        self._source_hashes: dict[tuple[tuple[Role, str], ...], str] = {}
        #: By run id: the files that it used before it was resumed.
        self._used_earlier: dict[str, tuple[FileRecord, ...]] = {}

    def import_built_ins(self) -> None:
        """Imports those that the plan uses, so that no fork has to."""
        for dataset in self._plan.datasets:
            for row in dataset.with_bases:
                spec = dataset.run(row, 0, 0, dataset.targets[0][0].holdout()).spec
                for role, name in spec.plugin_names.items():
                    if self.registry.has(KIND_OF[role], name):
                        self.registry.load(KIND_OF[role], name)

    def load(self, run: Run, roles: Collection[Role] = KIND_OF) -> tuple[PluginCode, ...]:
        """Returns the outside plugins in these roles, as they are now. Raises InputError."""
        names = {role: name for role, name in run.spec.plugin_names.items() if role in roles}
        if (key := tuple(names.items())) not in self._code:
            planned = [each for each in run.algorithm.code or () if each.role in roles]
            self.watcher.add_packages(planned)
            with self.watcher.watching():
                self._include({each.plugin for each in planned})
                is_known = (
                    self.registry.is_taken if run.algorithm.code is None else self.registry.has
                )
                if not all(is_known(KIND_OF[role], name) for role, name in key):
                    self._include(None)  # the plan is older than such records, or a plugin moved
                self._code[key] = outside_code(self.registry, names, folder_of(self._plan.origin))
            self.watcher.add_packages(self._code[key])
        return self._code[key]

    def edited(self, run: Run) -> list[str]:
        """The run's plugins that are no longer what was planned."""
        planned = {each.role: (each.identity, each.file_hash) for each in run.algorithm.code or ()}
        now = [(each, (each.identity, each.file_hash)) for each in self.load(run)]
        return [each.title for each, hashes in now if planned.get(each.role, hashes) != hashes]

    def record(self, run: Run, roles: Collection[Role] = KIND_OF) -> CodeRecord:
        code, registry = self.load(run, roles), self.registry
        classes = {each: registry.load(KIND_OF[each.role], each.name) for each in code}
        entries = [registry.find(KIND_OF[each.role], each.name).plugin.module for each in code]
        record = record_code(classes, entries, self.watcher)
        files = {each.key: each for each in (*self._used_earlier.get(run.id, ()), *record.files)}
        return record.model_copy(update={"files": tuple(files.values())})

    def provenance(self, run: Run) -> dict[str, Any]:
        return {"source_hash": self.source_hash(run), "code": self.record(run).to_json()}

    def source_hash(self, run: Run) -> str:
        spec = run.spec
        if (key := tuple(spec.plugin_names.items())) not in self._source_hashes:
            self.load(run)
            average = spec.average.name if spec.average else None
            self._source_hashes[key] = source_hash_if_outside(
                *algorithm_entry(self.registry, spec.algorithm.name, average).classes,
                *([self.registry.load("backbone", spec.backbone.name)] if spec.backbone else []),
            )
        return self._source_hashes[key]

    def continue_from(self, run: Run, saved: Mapping[str, Any]) -> None:
        """Takes the `provenance` in a checkpoint. Raises ValueError if other code saved it."""
        check = CodeCheck(self.load(run), self.source_hash(run))
        if (earlier := read_record(saved)) is None:
            check.is_outdated(saved)
            changes = check.changes
        else:
            now = self.record(run)
            # What this process has loaded counts, and the disk only for what it has yet to load.
            loaded = {each.key for each in now.files}
            later = tuple(each for each in earlier.files if each.key not in loaded)
            check.is_outdated({"code": earlier.model_copy(update={"files": later}).to_json()})
            changes = [*check.changes, *map(check.name_of, disagreements([earlier, now]))]
        if changes:
            raise ValueError(f"it was saved with another version of {changes[0]}")
        self._used_earlier[run.id] = earlier.files if earlier else ()

    def _include(self, plugins: Collection[str] | None) -> None:
        """None stands for all."""
        self.registry.include(lambda plugin: plugins is None or plugin.name in plugins)
        self.registry.require_files()
        if inputs := self._plan.origin.python:
            known = {plugin.name for plugin in self.registry.plugins}

            def is_wanted(name: str) -> bool:
                plugin = Registry.plugin_of_class(name)
                return plugin not in known and (plugins is None or plugin in plugins)

            self.registry.add_classes(inputs.classes(is_wanted))
