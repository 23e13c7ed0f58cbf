"""Named checks of what each kind of plugin promises, for built-in and outside plugins alike.

In a plugin's own tests:

    @pytest.mark.parametrize("check", checks_for("my-method"), ids=str)
    def test_conformance(check):
        check()
"""

import re
import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from functools import cache, partial
from pathlib import Path
from typing import Any, get_args

from dgbench import names
from dgbench.api.dataset import TaskKind
from dgbench.checks import algorithms, backbones, datasets, estimators, metrics, refinements, rules
from dgbench.checks.check import Check, CheckFailed, CheckSkipped, Suite, require
from dgbench.errors import InputError
from dgbench.planning.tasks import supported_tasks
from dgbench.registry import Kind, Offer, Plugin, Registry

__all__ = ["Check", "CheckFailed", "CheckSkipped", "checks_for"]

SUITES: dict[Kind, Suite[Any]] = {
    "algorithm": algorithms.suite,
    "dataset": datasets.suite,
    "rule": rules.suite,
    "backbone": backbones.suite,
    "metric": metrics.suite,
    "refinement": refinements.suite,
}


def checks_for(
    name: str, files: Iterable[Path | str] = (), data_dir: str | None = None
) -> list[Check]:
    """Returns the checks for one registered name, or for all that a package or file offers.

    Raises InputError for an unknown name. Checking a dataset may download it to `data_dir`.
    """
    as_file = [Path(name).resolve()] if name.endswith(".py") else []
    registry = Registry([*(Path(file).resolve() for file in files), *as_file])
    wanted = str(as_file[0]) if as_file else _package_key(name)
    plugins = [plugin for plugin in registry.plugins if wanted in _spellings(plugin)]
    offers = [
        offer
        for offer in registry.offers
        if offer.plugin in plugins or offer.name.casefold() == name.casefold()
    ]
    if (as_file and not as_file[0].is_file()) or not (plugins or offers):
        registry.require_files()
        raise InputError(_unknown(name, registry))
    broken = [
        Check("plugin", plugin.name, "loads", partial(require, False, plugin.error))
        for plugin in plugins
        if plugin.error
    ]
    return broken + [check for offer in offers for check in _checks(offer, registry, data_dir)]


def _checks(offer: Offer, registry: Registry, data_dir: str | None) -> list[Check]:
    cls = _class_of(offer, registry)
    is_estimator = getattr(cls, "is_fitted_at_once", False)
    suite: Suite[Any] = estimators.suite if is_estimator else SUITES[offer.kind]
    does_both = cls and suite.of_regression and set(supported_tasks(cls)) >= set(get_args(TaskKind))
    functions = suite.checks | (suite.of_regression if does_both else {})

    @cache
    def subject() -> object:
        return suite.prepare(registry, offer.name, data_dir)

    def run(name: str) -> str | None:
        try:
            prepared = subject()
        except CheckSkipped:
            raise
        except Exception as error:
            raise CheckSkipped("it does not load") from error
        return functions[name](prepared)

    def loads() -> None:
        subject()

    named = {"loads": loads} | {name: partial(run, name) for name in functions}
    return [Check(offer.kind, offer.name, name, function) for name, function in named.items()]


def _class_of(offer: Offer, registry: Registry) -> type | None:
    """None if it does not load, which the check "loads" will report."""
    try:
        with redirect_stdout(sys.stderr):
            return registry.load(offer.kind, offer.name)
    except InputError:
        return None


def _package_key(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name.rstrip("/")).casefold()


def _spellings(plugin: Plugin) -> set[str]:
    if not plugin.distribution:
        return {plugin.name}
    package = _package_key(plugin.name.partition(":")[0])
    return {package, package.removeprefix("dgbench-")}


def _unknown(name: str, registry: Registry) -> str:
    packages = [p.name.partition(":")[0] for p in registry.plugins if p.distribution]
    known = [*packages, *(offer.name for offer in registry.offers)]
    if Path(name, "pyproject.toml").exists():
        return f"{name} is not installed; first run: pip install -e {Path(name).resolve()}"
    broken = [f"\nThe plugin {p.name} is broken: {p.error}" for p in registry.plugins if p.error]
    return names.unknown(name, known, "plugin") + "".join(broken)
