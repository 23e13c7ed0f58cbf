"""The sweep keys `compare` and `looks`."""

from collections.abc import Callable, Collection

from dgbench import names
from dgbench.errors import InputError, under_key
from dgbench.planning.plan import Declared
from dgbench.planning.sweep_file import SweepFile
from dgbench.significance.limits import FEWEST_TRIALS, MOST_WITH_STRATA


def declared_comparisons(
    sweep: SweepFile, labels: Collection[str], warn: Callable[[str], None]
) -> tuple[Declared, ...]:
    found: dict[frozenset[str], tuple[str, str]] = {}
    with under_key("compare"):
        words = [each for each in sweep.compare if isinstance(each, str)]
        for typed in [words] if words and words == sweep.compare else sweep.compare:
            if isinstance(typed, str) or len(typed) != 2:
                raise InputError('each comparison names two rows, as in [["Mine", "ERM"]]')
            first, second = (names.match(name, labels, "algorithm") for name in typed)
            if first == second:
                raise InputError(f"{first} cannot be compared with itself")
            found.setdefault(frozenset([first, second]), (first, second))
    if found and sweep.trials < FEWEST_TRIALS:
        warn(f"a declared comparison is tested only with {FEWEST_TRIALS} trials or more")
    if len(found) > MOST_WITH_STRATA and sweep.draws == "per-target":
        warn(
            f"with more than {MOST_WITH_STRATA} declared comparisons the targets are not tested as "
            "strata, so only larger differences are found"
        )
    return tuple(Declared(rows=rows, among=len(found)) for rows in found.values())


def planned_looks(sweep: SweepFile) -> tuple[int, ...]:
    """The numbers of trials at which the declared comparisons are tested. The last is `trials`."""
    with under_key("looks"):
        _check_looks(sweep)
    return tuple(sorted({*sweep.looks, sweep.trials})) if sweep.compare else ()


def _check_looks(sweep: SweepFile) -> None:
    if not (looks := sweep.looks):
        return
    if not sweep.compare:
        raise InputError('a look decides a comparison; declare one: compare = [["Mine", "ERM"]]')
    if max(looks) > sweep.trials:
        raise InputError(f"a look after {max(looks)} trials is beyond trials = {sweep.trials}")
    if min(looks) < FEWEST_TRIALS:
        raise InputError(f"a test needs {FEWEST_TRIALS} trials, and a look has {min(looks)}")
    if sweep.select == "across-trials":
        raise InputError(
            'with select = "across-trials", each new trial would change the earlier trials\' scores'
        )
