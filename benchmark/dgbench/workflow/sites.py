"""Reading what a sweep says about a new site."""

from collections.abc import Sequence

import pandas as pd

from dgbench import names
from dgbench.errors import InputError
from dgbench.planning.plan import Plan
from dgbench.progress import SILENT, Reporter
from dgbench.report.scores.score_sets import ScoreSet
from dgbench.report.sites import tables, wording
from dgbench.report.sites.answer import Answer, NoAnswer, answers
from dgbench.selection.criteria import load_metric
from dgbench.store import Store
from dgbench.workflow.leaderboards import read_leaderboards
from dgbench.workflow.scores import Query


def read_answers(
    score_sets: Sequence[ScoreSet], store: Store, query: Query
) -> list[Answer | NoAnswer]:
    plan = score_sets[0].measure.plan
    return answers(
        score_sets, store, query.layout(), lambda: load_metric(plan, "accuracy", query.plugins)[1]
    )


def required_answers(
    score_sets: Sequence[ScoreSet], store: Store, query: Query, reporter: Reporter
) -> list[Answer]:
    """Warns of a dataset that has none, and raises InputError if that leaves nothing."""
    every = read_answers(score_sets, store, query)
    if not every:
        datasets = names.listing(dict.fromkeys(each.dataset for each in score_sets))
        raise InputError(
            f"the domains of {datasets} are not a sample of sites, as those of your own data and "
            "of the built-in tables are, so they say nothing about a new site"
        )
    problems = [f"{each.dataset.label}: {each.why}" for each in every if isinstance(each, NoAnswer)]
    if len(problems) == len(every):
        raise InputError("\n".join(problems))
    for problem in problems:
        reporter.warn(problem)
    return [each for each in every if isinstance(each, Answer)]


def sites_frame(
    plan: Plan, store: Store, query: Query, reporter: Reporter = SILENT
) -> pd.DataFrame:
    """`attrs["answer"]` has each dataset's answer in words."""
    score_sets = read_leaderboards(plan, store, query, reporter, to_compare=True)
    found = required_answers(score_sets, store, query, reporter)
    frame = tables.frame(found)
    frame.attrs["answer"] = {each.dataset.label: wording.sentences(each) for each in found}
    return frame
