"""Decides whether the trials of two sweeps are paired. Only paired rows may be tested."""

from collections.abc import Iterator

from dgbench import names
from dgbench.importing.run_source import source_of
from dgbench.planning.plan import AlgorithmPlan, DatasetPlan
from dgbench.plugin_code.records import DATASET_ROLES
from dgbench.report.joining.entry import Entry
from dgbench.report.joining.protocol import Contrast, contrasts, terms
from dgbench.report.scores.notes import has_networks

#: The fields of a `DatasetPlan` that change no score, or that are compared in another form. Any
#: other field has to be equal, so a new one keeps sweeps apart until it is listed here.
_NOT_COMPARED = {
    *("label", "table_notes", "probe_steps", "score_histograms", "crops", "has_trial_noise"),
    *("samples_sites", "has_units"),
    *("options", "backbone_options", "frozen_options"),  # they hold this machine's paths
    *("components", "domains", "classes", "targets", "algorithms"),
}
#: Likewise for a `Target`.
_NOT_COMPARED_IN_TARGETS = {"label", "extra_runs"}
#: The terms and fields that do not reach an estimator's runs.
_OF_NETWORKS = {
    *("backbone", "steps", "eval_every", "patience", "sampler", "optimizer"),
    *("precision", "compile", "image_cache"),
}
_WORDS = {
    "unused": "other domains left out",
    "backbone": "another version or other options of the backbone",
    "frozen": "other frozen features",
    "class_groups": "other groups of classes",
    "coarse_domains": "other coarse domains",
    "coarse": "other coarse domains",
    "domains": "other domains in a target",
    "draw": "other draws of splits and hyperparameters",
}


def why_unpaired(lead: Entry, other: Entry) -> list[Contrast]:
    """What sets `other`'s trials apart from `lead`'s, on the targets of `lead`.

    Empty if they are paired: the same data, splits, seeds, protocol and size of search. Seeds
    depend on the trial and the held-out domains alone, and never on the sweep or the row.
    """
    # Not the other way round: networks that differ would be paired through a lead of estimators.
    unread = set() if has_networks(other.dataset) else _OF_NETWORKS
    found = contrasts(terms(other.plan, other.dataset), terms(lead.plan, lead.dataset))
    found = [each for each in found if each.term not in unread]
    if lacking := [target for target in lead.targets if target not in other.targets]:
        found.append(Contrast(f"no runs that hold out {names.listing(lacking, 8)}"))
    ours, theirs = source_of(lead.plan).tool, source_of(other.plan).tool
    if ours != theirs:
        return [Contrast("splits and seeds of", theirs or "dgbench", ours or "dgbench"), *found]
    if ours and _components(lead) != _components(other):
        found.insert(0, Contrast("another import, whose data and seeds cannot be checked"))
    named = {each.term for each in found}
    named |= {"backbone", "frozen"} if named & {"backbone", "frozen"} else set()
    named |= unread | ({"unused"} if "hold_out" in named else set())
    found += [*_data(lead.dataset, other.dataset), *_rule_options(lead, other)]
    unequal = [name for name in _unequal_fields(lead.dataset, other.dataset) if name not in named]
    found += [Contrast(_WORDS.get(name, f"another {name}")) for name in unequal]
    if _differ_in_shared_code(lead.dataset, other.dataset):
        found.append(Contrast("other code for the dataset or the backbone"))
    return list(dict.fromkeys(found))


def has_same_runs(first: AlgorithmPlan, second: AlgorithmPlan) -> bool:
    """For rows of entries that are paired and `store_alike`."""
    if first.refinement != second.refinement:
        return False
    if first.refines and not has_same_runs(first.trained, second.trained):
        return False
    ours, theirs = first.own_settings, second.own_settings
    fields = ["component", "grid_size", "average", "patience", *([] if ours else ["settings"])]
    return all(getattr(first, name) == getattr(second, name) for name in fields) and all(
        ours[draw] == theirs[draw] for draw in ours.keys() & theirs.keys()
    )


def store_alike(first: DatasetPlan, second: DatasetPlan) -> bool:
    """Whether they agree in what enters a run's id without changing its scores."""
    return all(getattr(first, k) == getattr(second, k) for k in ("probe_steps", "score_histograms"))


def _components(entry: Entry) -> list[object]:
    """Those of an imported sweep hold a checksum of its results."""
    return [a.component for dataset in entry.plan.datasets for a in dataset.algorithms]


def _data(ours: DatasetPlan, theirs: DatasetPlan) -> list[Contrast]:
    first, second = ours.components[0], theirs.components[0]
    if first.name == second.name and (options := _options(second.options, first.options)):
        return options
    is_same = (ours.domains, ours.classes) == (theirs.domains, theirs.classes) and all(
        a == b for a, b in zip(ours.components, theirs.components, strict=False)
    )
    return [] if is_same else [Contrast("other data")]


def _rule_options(lead: Entry, other: Entry) -> Iterator[Contrast]:
    for name, rule in lead.criteria.rules.items():
        options = (each.options.without_paths() for each in (other.criteria.rules[name], rule))
        for each in _options(*options):
            yield each._replace(term=f"{name}'s {each.term}")


def _options(theirs: dict[str, object], ours: dict[str, object]) -> list[Contrast]:
    """An option at its default may be left out of its record."""
    unset = dict.fromkeys([*ours, *theirs], "at its default")
    return contrasts(unset | theirs, unset | ours)


def _unequal_fields(ours: DatasetPlan, theirs: DatasetPlan) -> Iterator[str]:
    for name, value in ours:
        if name not in _NOT_COMPARED and value != getattr(theirs, name):
            yield name
    for our_trial, their_trial in zip(ours.targets, theirs.targets, strict=False):
        by_label = {target.label: target for target in their_trial}
        for target in (each for each in our_trial if each.label in by_label):
            for name, value in target:
                is_equal = value == getattr(by_label[target.label], name)
                if name not in _NOT_COMPARED_IN_TARGETS and not is_equal:
                    yield name


def _differ_in_shared_code(*datasets: DatasetPlan) -> bool:
    rows = [a for dataset in datasets for a in dataset.algorithms if a.code is not None]
    versions = {
        (role, frozenset((p.identity, p.file_hash) for p in row.code or () if p.role == role))
        for row in rows
        for role in DATASET_ROLES
        if not (role == "backbone" and row.trained.is_fitted_at_once)
    }
    return len(versions) > len(dict(versions))
