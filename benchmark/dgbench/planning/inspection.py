"""What `data describe` finds in any dataset's examples, and what planning warns of."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from dgbench import names
from dgbench.api.dataset import Dataset, Finding
from dgbench.planning.copies import copies

#: An imbalance is reported if the largest count is at least this many times the smallest.
IMBALANCE = 3


def findings(
    dataset: Dataset, trial: int, counts: Mapping[str, Mapping[str, int]]
) -> list[Finding]:
    """`counts` has the number of examples by domain and class, for exactly labelled domains.

    In regression the label counts as the one class.
    """
    return _printable([*_count_findings(counts), *copies(dataset, trial), *dataset.findings()])


def serious_findings(dataset: Dataset) -> list[Finding]:
    """What a launch warns of, and every table of the dataset prints."""
    found = [*(copies(dataset, 0) if dataset.may_hold_copies else ()), *dataset.findings()]
    return _printable(each for each in found if each.serious)


def _printable(found: Iterable[Finding]) -> list[Finding]:
    """A file's name may not be valid Unicode, which a plan could not store."""
    return [f._replace(text=f.text.encode(errors="backslashreplace").decode()) for f in found]


def _count_findings(counts: Mapping[str, Mapping[str, int]]) -> Iterator[Finding]:
    by_class: Counter[str] = Counter()
    for each in counts.values():
        by_class.update(each)
    by_domain = {domain: sum(each.values()) for domain, each in counts.items()}
    for kind, totals in [("class", +by_class), ("domain", by_domain)]:
        most, least = max(totals, key=totals.__getitem__), min(totals, key=totals.__getitem__)
        if (ratio := totals[most] / totals[least]) >= IMBALANCE:
            text = f"The {kind} {most} has {ratio:,.1f} times as many examples as {least}."
            if kind == "class":
                text += " Accuracy favours the common ones; balanced-accuracy and auroc do not."
            yield Finding(f"{kind}-imbalance", text)
    absent = {d: [name for name, n in each.items() if not n] for d, each in counts.items()}
    if lacking := [f"{d} ({names.listing(each, 5)})" for d, each in absent.items() if each]:
        yield Finding("absent-classes", f"Domains that lack classes: {names.listing(lacking, 12)}.")
