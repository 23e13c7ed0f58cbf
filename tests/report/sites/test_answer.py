"""The answer about a new site, in a report, in a table and in Python."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dgbench as dg
from tests.helpers import compile_latex, made_up_result, plan_of, train_into
from tests.own_files import sweep_keys
from tests.report.made_up import fill_scores
from tests.report.test_breakdowns import fill_with
from tests.report.test_papers import Page

SITES = ["A", "B", "C", "D", "E"]
ROWS = ["Constant", "Linear", "ERM"]
#: Right answers of 50 for each class, at the first site. Each further site has one more of each.
HELD_OUT = {"Linear": (30, 30), "ERM": (40, 40), "Constant": (20, 20)}
VALIDATED = {"Linear": (45, 40), "ERM": (41, 41), "Constant": (25, 25)}


def plan_for(sites=SITES, options=None, **keys):
    random = np.random.default_rng(0)
    x = random.normal(size=40 * len(sites))
    y = x + random.normal(size=len(x)) + np.arange(len(x)) // 40
    table = {"kind": "table", "path": "rows.csv", "label": "y", "domain": "site"} | (options or {})
    labels = y if "task" in table else np.where(np.arange(len(x)) % 2, "ill", "well")
    rows = {"site": np.repeat(sites, 40), "x": x, "y": labels, "patient": np.arange(len(x)) // 2}
    pd.DataFrame(rows).to_csv("rows.csv", index=False)
    table |= {"columns": ["x"]}
    own = {"algorithms": ROWS, "trials": 1, "score_histograms": False}
    return plan_of(**sweep_keys(table, **own | keys))


def fill(store, sites=SITES, special=None, skip=lambda run: False, options=None, **keys):
    """`special` has some sites' examples and right answers, for all rows."""

    def result(run):
        label, plain = run.algorithm.label, made_up_result(run, {}, steps=[1])

        def counts(site):
            if site not in run.spec.held_out:
                return (50, 50), VALIDATED[label]
            usual = (50, 50), np.add(HELD_OUT[label], sites.index(site) * (label != "Constant"))
            return (special or {}).get(site, usual)

        both = np.array([counts(site) for site, _ in plain.splits], float)[:, :, None]
        examples, correct = both[:, 0], both[:, 1]
        predicted = correct + (examples - correct)[..., ::-1]
        sums = {"examples": examples, "correct": correct, "predicted": predicted}
        return not skip(run) and replace(plain, sums=sums)

    return fill_with(store, plan_for(sites, options, **keys), result)


def opening(dgbench, *flags, plot="none"):
    dgbench("report", "toy", "--out", "out", "--plot", plot, *flags)
    return Path("out/report.md").read_text(encoding="utf-8").partition("## Verdict")[0]


def said(**keywords):
    return " ".join(dg.read_sweep("toy").sites(**keywords).attrs["answer"]["mine"])


def test_it_describes_the_row_that_the_sources_favour_and_tests_over_sites(store, dgbench):
    fill(store, special={"E": ((90, 10), (60, 8))}, options={"group": "patient"})
    text = opening(dgbench)
    assert text.startswith("# toy\n\n## mine: will the model hold at a new site?\n\nAt a new site")
    for sentence in [
        "expect Linear's accuracy to be between",
        "Its accuracy is 85.0% within the sources, and 64.0% at the average held-out site",
        'At E its accuracy is 68.0%, where always answering "ill" gives 90.0%.',
        "ERM did best when held out, with 80.0%, optimistic if you pick it for that.",
        "These sites differ little more than sampling alone would make them",
        "TOO NARROW as far as rows with the same patient are alike",
    ]:
        assert sentence in text
    # ERM leads Linear by 20 points at four sites and by none at the fifth.
    low, high = stats.ttest_1samp([20, 20, 20, 20, 0], 0).confidence_interval()
    assert f"↑ +16.0 (+{low:.1f} to +{high:.1f})" in text
    # Two rows meet the constant, so each interval has half the error rate.
    low, high = stats.ttest_1samp([20, 22, 24, 26, 0], 0).confidence_interval(0.975)
    assert f" +18.4 (+{low:.1f} to +{high:.1f})" in text
    lines = pd.read_csv("out/sites.csv")
    assert list(lines["kind"]) == ["held-out"] * 5 + ["new-true", "new-measured"]
    assert list(lines["score"][:5]) == pytest.approx([0.6, 0.62, 0.64, 0.66, 0.68])
    # With the recalls 90% and 80% at E's shares, the sources would score 89%.
    assert list(lines["from_class_shares"][:5]) == pytest.approx([0, 0, 0, 0, 0.04])
    csv = dgbench("table", "toy", "--show", "sites", "--format", "csv").stdout
    assert (
        csv == Path("out/sites.csv").read_text() == dg.read_sweep("toy").sites().to_csv(index=False)
    )
    assert (
        "commonest class gives 90.0% at E, which beats every row." in dgbench("table", "toy").stdout
    )
    assert "expect ERM's accuracy" in (narrowed := said(algorithm="ERM"))
    assert "Shown to beat Linear across sites: ERM." in narrowed
    assert "these figures are optimistic" in narrowed


def test_a_site_of_one_class_is_not_said_to_beat_a_constant(store):
    fill(store, special={"E": ((100, 0), (58, 0))})
    assert (
        'at every site where the two can be compared. At E every row is "ill", and its accuracy '
        "there is 58.0%."
    ) in said()


def test_holes_few_sites_and_absent_baselines_are_said(store):
    fill(store, skip=lambda run: run.spec.held_out == ("B",) or run.algorithm.label == "Linear")
    text = said()
    assert "like these 4, expect ERM's" in text
    assert "Left out, as some runs or models are lacking: B." in text
    assert "Nothing is compared with Linear" in text
    text = said(target=["A", "C"])
    assert "only 2 sites" in text
    assert "This covers 2 of the 5 sites" in text
    assert "cannot be tested here" in text
    fill(store, algorithms=["ERM"])
    assert 'add "Constant" and "Linear" to' in said()


def test_an_outdated_row_is_neither_described_nor_compared(store, monkeypatch):
    fill(store)
    monkeypatch.setattr("dgbench_plugins.versions.RISEN", {("algorithm", "Linear"): 99})
    text = said()
    assert "expect ERM's" in text
    assert "Shown to beat Constant across sites: ERM. Nothing is compared with Linear" in text


@pytest.mark.parametrize(
    ("keys", "sentence", "sites"),
    [
        ({"hold_out": "later"}, "latest scored period, E, Linear's accuracy was 68.0%", "BCDE"),
        ({"hold_out": "all-but-one"}, "each model here was trained on a single site", "ABCDE"),
        ({"targets": [["A", "B"], ["C"]]}, "from 60.0% (A) to 64.0% (C)", "ABC"),
    ],
)
def test_other_ways_to_hold_out_give_each_site_a_line(store, keys, sentence, sites):
    fill(store, options={"domains": SITES}, **keys)
    assert sentence in said()
    assert sorted(dg.read_sweep("toy").sites()["site"]) == list(sites)


def test_an_oracle_an_empty_sweep_and_a_benchmark_give_no_answer(store, dgbench):
    fill(store, skip=lambda run: True)
    assert "no answer yet" in opening(dgbench)
    fill(store, rules=["oracle", "training-domain"])
    assert set(dg.read_sweep("toy").sites()["rule"]) == {"training-domain"}
    assert "An oracle selects" in opening(dgbench, "--rule", "oracle")
    assert (
        "An oracle"
        in dgbench("table", "toy", "--show", "sites", "--rule", "oracle", exits=2).stderr
    )
    fill_scores(store, {"ERM": [50] * 3})
    assert opening(dgbench) == "# toy\n\n"
    assert "not a sample of sites" in dgbench("table", "toy", "--show", "sites", exits=2).stderr


def test_names_stay_text_and_a_site_may_have_one_class(store, dgbench):
    sites = ["<script>x</script>", "=1+1", "$a_b% & \\c", "[a](b) | *c*"]
    fill(store, sites, {"=1+1": ((0, 30), (0, 30))})
    text = opening(dgbench, plot="sites")
    assert "never wrong, at: =1+1." in text
    assert "<script>" not in text
    page = Page(Path("out/index.html").read_text(encoding="utf-8"))
    assert "script" not in page.tags
    assert all(name in page.texts for name in sites)
    assert sum("image/png" in address for address in page.addresses) == 1
    assert ",'=1+1," in Path("out/sites.csv").read_text()
    flags = "--show", "sites", "--format", "latex", "--standalone"
    compile_latex(dgbench("table", "toy", *flags).stdout)


def test_a_regression_agrees_with_its_predictions_and_needs_no_kept_files(store, dgbench):
    train_into(store, plan_for(options={"task": "regression"}, algorithms=["Linear"]))
    sweep = dg.read_sweep("toy")
    lines = sweep.sites().set_index("site")
    rows = sweep.predictions(sweep.selections.set_index("target")["run"]["E"])
    own = rows[(rows["domain"] == "E") & (rows["split"] == "in")]
    errors, line = own["prediction"] - own["label"], lines.loc["E"]
    expected = {
        "score": np.sqrt((errors**2).mean()),
        "bias": errors.mean(),
        "slope": stats.linregress(own["prediction"], own["label"]).slope,
        "rmse_without_shift": errors.std(ddof=0),
        "shift_share": errors.mean() ** 2 / (errors**2).mean(),
        "constant": own["label"].std(ddof=0),
    }
    assert {key: line[key] for key in expected} == pytest.approx(expected, rel=1e-4)
    sources = rows[rows["domain"] != "E"].assign(
        square=lambda r: (r["prediction"] - r["label"]) ** 2
    )
    within = (sources.groupby("domain", observed=True)["square"].mean() ** 0.5).mean()
    assert line["within_sources"] == pytest.approx(within, rel=1e-4)
    for name in ("rmse", "mae", "r2"):
        assert "on the log scale" in sweep.table(show="sites", metric=name)
    dg.merge_store(sweep.pack("toy.zip"), "other")
    assert dg.read_sweep("toy", "other").sites().equals(sweep.sites())


def test_a_first_evaluation_that_mostly_wins_gets_a_note_with_a_command(store, dgbench):
    def fill_peaking(peaks, **keys):
        def result(run):
            steps = [1] if run.algorithm.is_fitted_at_once else [100, 200, 300, 400]
            peak = peaks[SITES.index(run.spec.held_out[0])]
            curve = [80 - abs(step - peak) / 100 for step in steps]
            return made_up_result(run, {f"{site}/out": curve for site in SITES}, steps)

        fill_with(store, plan_for(steps=400, eval_every=100, **keys), result)
        return dgbench("table", "toy").stdout

    text = fill_peaking([100, 100, 100, 300, 400])
    [command] = re.findall(r"most models of ERM \(3 of 5\)\. .*`dgbench (.*)`", text)
    assert shlex.split(command)[-4:] == ["--set", "eval_every=10", "--set", "steps=300"]
    assert "first evaluation" not in fill_peaking([100] * 5, algorithms=["Linear"])
    assert "first evaluation" not in fill_peaking(
        [100, 100, 200, 300, 400], tables="[hparams.ERM]\nlr = 0.5"
    )
