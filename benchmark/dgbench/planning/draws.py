"""`draws = "per-target"`: each target of each dataset gets random draws of its own."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from dgbench import names
from dgbench.api.dataset import Dataset
from dgbench.api.options import Options
from dgbench.planning.plan import Settings, Target, holdouts
from dgbench.planning.search import Search
from dgbench.planning.spec import randomness
from dgbench.planning.sweep_file import SweepFile
from dgbench.seeds import digest

ByTrial = tuple[tuple[Target, ...], ...]


def with_own_draws(targets: Sequence[Target], kind: str, options: Options) -> tuple[Target, ...]:
    """A draw depends on no label in the sweep, and on no example, least of all the target's.

    Two datasets that differ only in their files can so share a draw. They then share a stratum.
    """
    data = kind, options.without_paths()

    def draw_of(target: Target) -> str:
        return digest([data, sorted(target.domains), *target.unused])[:12]

    return tuple(each.model_copy(update={"draw": draw_of(each)}) for each in targets)


def settings_by_draw(
    search: Search, targets: ByTrial, sweep: SweepFile
) -> dict[str, dict[int, Settings]]:
    """Each draw's settings, by trial. Targets that share their draws have the draw ""."""
    found: dict[str, dict[int, Settings]] = defaultdict(dict)
    for trial, its_targets in enumerate(targets):
        searched = 0 if sweep.select == "across-trials" else trial
        for draw in dict.fromkeys(target.draw for target in its_targets):
            found[draw][trial] = search.settings(randomness(searched, draw), sweep.candidates)
    return found


def has_trial_noise(dataset: Dataset, targets: ByTrial) -> bool:
    """Whether the examples or the targets are drawn in each trial, for all targets at once."""
    if len({tuple(target.domains for target in trial) for trial in targets}) > 1:
        return True
    # The base class hashes the examples, where a dataset's own method may hash only its files.
    return Dataset.fingerprint(dataset, 0) != Dataset.fingerprint(dataset, 1)


def warn_of_lost_sharing(
    label: str, targets: Sequence[Target], is_noisy: bool, warn: Callable[[str], None]
) -> None:
    shared = len(holdouts(tuple(target.model_copy(update={"draw": ""}) for target in targets)))
    if (own := len(holdouts(tuple(targets)))) > shared:
        warn(
            f'{label}: with draws = "per-target", the targets no longer share their rules\' extra '
            f"runs, so each setting takes {names.count(own, 'run')} in place of {shared}"
        )
    if is_noisy and len(targets) > 1:
        warn(
            f"{label} draws its examples or targets anew in each trial, for all targets at once. "
            "So its targets are not independent, and are tested together"
        )
