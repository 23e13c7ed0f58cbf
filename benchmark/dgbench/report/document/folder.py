"""The files of a report."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import get_args

from dgbench import names
from dgbench.importing.run_source import source_of
from dgbench.planning.plan import Plan
from dgbench.report.document import markup, portable
from dgbench.report.document.examples import ExampleSections
from dgbench.report.document.markup import Bullets, Code, Folded, Heading, Part, Picture
from dgbench.report.layout import Layout, Table
from dgbench.report.plots import charts, figures
from dgbench.report.plots.figures import Block
from dgbench.report.scores.declared import DeclaredTests
from dgbench.report.scores.notes import Note
from dgbench.report.scores.score_sets import ScoreSet
from dgbench.report.sites import plot as site_plot
from dgbench.report.sites import tables as site_tables
from dgbench.report.sites import wording
from dgbench.report.sites.answer import Answer, NoAnswer
from dgbench.report.statistics import declared_verdicts, verdicts
from dgbench.report.statistics.disagreement import MOST_PAIRS, pairs_of
from dgbench.report.statistics.standings import Standings, by_dataset
from dgbench.report.tables import contents, formats
from dgbench.report.tables.declared_table import declared_frame, declared_table
from dgbench.report.tables.details import choices_table, cost_table
from dgbench.report.tables.differences import difference_frame, difference_table, rivals
from dgbench.report.tables.joint_csv import scores_frame
from dgbench.report.tables.leaderboards import leaderboard, leaderboards
from dgbench.report.tables.summary import summary_table
from dgbench.selection.selector import Gap, Reader

PAGE, _MARKDOWN = "index.html", "report.md"
TEXTS = (PAGE, _MARKDOWN, "tables.md", "tables.tex", "scores.csv", "differences.csv")
_SIGNATURE = "This report was made by dgbench"
SITES, _EXAMPLES = "sites", "examples"
#: A longer table of sites is folded.
_MOST_SITES_SHOWN = 25
_DPI, _CSS_DPI = 130, 100


def files(
    plans: Sequence[Plan],
    score_sets: Sequence[ScoreSet],
    layout: Layout,
    read: Reader,
    kinds: Sequence[str],
    command: str,
    examples: ExampleSections,
    by_domain: Sequence[ScoreSet] = (),
    answers: Sequence[Answer | NoAnswer] = (),
) -> dict[str, bytes]:
    """Returns the content of each file, by its path within the report's folder.

    `kinds` are the plots to draw, and `command` is the command that makes this report.
    `by_domain` divides those of the score sets that pool domains.
    """
    title = ", ".join(plan.origin.name for plan in plans)
    # The overall result comes first, and oracle results come last.
    every = contents.all_standings(score_sets, layout)
    every.sort(key=lambda each: (each.is_oracle, len(each.score_sets) == 1))
    declared = score_sets[0].declared
    first = [declared_table(each, layout) for each in declared]
    sections = _Sections(layout, read, kinds, examples, by_domain, list(first))
    parts = [
        *(part for answer in answers for part in sections.new_site(answer)),
        Heading(2, "Verdict"),
        *(part for each in declared for part in _declared(each, layout)),
        *_verdict(every),
        *(part for standings in every for part in sections.of(standings)),
        Heading(2, "Coverage"),
        _coverage(score_sets),
        *_provenance(score_sets, plans, command),
    ]
    texts = {
        PAGE: markup.html(title, parts),
        _MARKDOWN: markup.markdown(title, parts),
        "tables.md": formats.markdown(
            [*map(layout.trimmed, [*first, *contents.tables(score_sets, layout)])]
        ),
        "tables.tex": formats.latex([*map(layout.trimmed, sections.tables)], standalone=True),
        "scores.csv": formats.csv(scores_frame(score_sets)),
        "differences.csv": formats.csv(difference_frame(every)),
    }
    if declared:
        texts["declared.csv"] = formats.csv(declared_frame(declared))
    if answered := [each for each in answers if isinstance(each, Answer)]:
        texts["sites.csv"] = formats.csv(site_tables.frame(answered))
    return {path: text.encode() for path, text in texts.items()} | sections.pictures


def not_ours(out: Path, paths: Collection[str]) -> list[str]:
    """The paths that already exist in the folder, and that no earlier report wrote."""
    signed = [name for name in (PAGE, _MARKDOWN) if _SIGNATURE in _text(out / name)]
    present = [path for path in paths if (out / path).exists() and path not in signed]
    return [path for path in present if not signed or path in (PAGE, _MARKDOWN)]


def pictures_in(out: Path) -> list[str]:
    """The paths of the pictures that belong to the report in this folder."""
    linked = re.findall(r"\]\((plots/[a-z0-9-]+\.png)\)$", _text(out / _MARKDOWN), re.MULTILINE)
    return [path for path in linked if (out / path).is_file()]


def shows_data(picture: str) -> bool:
    return bool(re.search(rf"-{_EXAMPLES}(-again)*\.png$", picture))


def _text(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace") if file.is_file() else ""


def _declared(tests: DeclaredTests, layout: Layout) -> Iterator[Part]:
    units = layout.units(tests.measure)
    yield Bullets([declared_verdicts.sentence(tests, each, units) for each in tests.plan.declared])
    yield declared_table(tests, layout)


def _verdict(every: Sequence[Standings]) -> Iterator[Part]:
    for standings in every:
        yield Heading(3, _heading(standings))
        caveats = dict.fromkeys(text for s in standings.score_sets for text in s.joint.caveats)
        yield Bullets([*verdicts.verdict(standings), *caveats])
    if not all(map(verdicts.why_untested, every)):
        alone = " Each verdict is corrected on its own." if len(every) > 1 else ""
        yield (
            "Trials repeat the split, the search and the training. So a real difference is one "
            f"that would recur on these same domains, and not a promise about others.{alone}"
        )


@dataclass
class _Sections:
    """Makes the page's sections, and collects their tables and pictures for the other files."""

    layout: Layout
    read: Reader
    kinds: Sequence[str]
    examples: ExampleSections
    by_domain: Sequence[ScoreSet]
    tables: list[Table] = field(default_factory=list)
    pictures: dict[str, bytes] = field(default_factory=dict)
    _with_examples: set[str] = field(default_factory=set)

    def new_site(self, answer: Answer | NoAnswer) -> Iterator[Part]:
        yield Heading(2, wording.question(answer.dataset))
        if isinstance(answer, NoAnswer):
            yield answer.why
            return
        first, *others = wording.sentences(answer)
        yield first
        if others:
            yield Bullets(others)
        if SITES in self.kinds and not answer.scored.empty:
            [standings] = by_dataset([answer.score_set], self.layout)
            yield from self._drawn(site_plot.block(answer), SITES, standings)
        for table in site_tables.tables(answer):
            self.tables.append(table)
            yield Folded(table.caption, table) if len(table.body) > _MOST_SITES_SHOWN else table

    def of(self, standings: Standings) -> Iterator[Part]:
        is_overall = len(standings.score_sets) > 1
        main = summary_table(standings) if is_overall else leaderboard(standings)
        self.tables.append(main)
        yield Heading(2, _heading(standings))
        yield (shown := self.layout.trimmed(main))
        if routine := [note.text for note in main.notes if note not in shown.notes]:
            yield Folded("The method and the settings", Bullets(routine))
        for each in self.by_domain:
            if not is_overall and (each.dataset, each.rule) == (standings.title, standings.rule):
                [table] = leaderboards([each], layout=self.layout)
                yield self._folded("Each held-out domain on its own", table, main)
        if rivals(standings):
            if standings.comparison.differences:
                yield from self._picture("differences", standings)
            summary = "The differences, with their intervals and p-values"
            yield self._folded(summary, difference_table(standings), main)
        if is_overall:
            return
        for kind in charts.KINDS:
            if kind not in ("differences", "confusion") and charts.has_something_to_show(
                kind, standings
            ):
                yield from self._picture(kind, standings)
        yield self._folded("The chosen hyperparameters and steps", choices_table(standings), main)
        yield self._folded("The cost of each algorithm", cost_table(standings), main)
        if standings.title not in self._with_examples:  # once for each dataset, to stay small
            self._with_examples.add(standings.title)
            yield from self._from_predictions(standings)

    def _from_predictions(self, standings: Standings) -> Iterator[Part]:
        if "confusion" in self.kinds:
            compared = {label for pair in pairs_of(standings)[:MOST_PAIRS] for label in pair}
            block, lacking = charts.of_predictions(
                standings, self.examples.predictions, compared or None
            )
            if block:
                yield from self._drawn(block, "confusion", standings)
            elif not compared or self.examples.detail == "none":  # or the examples say why
                yield from lacking
        for part in self.examples.of(standings):
            yield from (
                self._drawn(part, _EXAMPLES, standings) if isinstance(part, Block) else [part]
            )

    def _folded(self, summary: str, table: Table, main: Table) -> Part:
        """A folded table without `main`'s notes. LaTeX keeps them, as it may be pasted alone."""
        self.tables.append(table)
        return Folded(
            summary, replace(table, notes=[n for n in table.notes if n not in main.notes])
        )

    def _picture(self, kind: str, standings: Standings) -> Iterator[Part]:
        if kind in self.kinds:
            yield from self._drawn(charts.block(kind, standings, self.read), kind, standings)

    def _drawn(self, block: Block, kind: str, standings: Standings) -> Iterator[Part]:
        try:
            png = figures.encode(lambda: figures.stack([block]), "png", _DPI)
        except figures.TooLargeError:
            yield f"Too large to draw: {block.title}."
            return
        if kind == _EXAMPLES:
            png = figures.with_few_colours(png)
        words = re.findall("[a-z0-9]+", f"{standings.title[:60]} {standings.rule[:60]}".casefold())
        stem = "-".join([*words, kind])
        while (path := f"plots/{stem}.png") in self.pictures:
            stem += "-again"
        self.pictures[path] = png
        yield Picture(path, block.title, png, round(_CSS_DPI * figures.width_of([block])))


def _heading(standings: Standings) -> str:
    return f"{standings.title}, {standings.rule}{' (ORACLE)' * standings.is_oracle}"


def _coverage(score_sets: Sequence[ScoreSet]) -> Table:
    body = []
    by_sweep = _by_sweep(score_sets)
    for sweep, score_set in ((name, each) for name, own in by_sweep.items() for each in own):
        dataset = score_set.dataset + f" in {sweep}" * (len(by_sweep) > 1)
        gaps = Counter(gap for row in score_set.rows for _, gap in row.gaps.values())
        gaps["missing"] += sum(len(row.excused) for row in score_set.rows)
        finished = sum(len(row.finished) for row in score_set.rows)
        diverged = sum(len(row.diverged) for row in score_set.rows)
        counts = [finished + gaps.total(), finished, diverged, *(gaps[k] for k in get_args(Gap))]
        body.append([dataset, score_set.rule, *(f"{count:,}" for count in counts)])
    header = ["Dataset", "Rule", "Needed", "Finished", "Diverged", *map(str.title, get_args(Gap))]
    note = Note("Diverged runs are among the finished. A run may serve several rules.")
    return Table("The runs behind each table.", header, body, [note], name_columns=2)


def _by_sweep(score_sets: Sequence[ScoreSet]) -> dict[str, list[ScoreSet]]:
    found: dict[str, list[ScoreSet]] = {}
    for member in (member for each in score_sets for member in each.joint.members or [each]):
        found.setdefault(member.measure.plan.origin.name, []).append(member)
    return found


def _provenance(
    score_sets: Sequence[ScoreSet], plans: Sequence[Plan], command: str
) -> Iterator[Part]:
    yield Heading(2, "Provenance")
    for name, own in _by_sweep(score_sets).items():
        if len(plans) > 1:
            yield Heading(3, name)
        yield from _provenance_of_sweep(own)
    yield Heading(2, "To reproduce it")
    if any(plan.origin.python for plan in plans):
        which = "The sweep" if len(plans) == 1 else "A sweep"
        yield f"{which} was launched from Python, so a new store needs that script or notebook."
    yield Code("bash", "\n".join([*map(portable.launch_command, plans), command]))


def _provenance_of_sweep(score_sets: Sequence[ScoreSet]) -> Iterator[Part]:
    plan, rows = (
        score_sets[0].measure.plan,
        [row for score_set in score_sets for row in score_set.rows],
    )
    runs = {run: each for row in rows for run, each in row.finished.items()}
    machines = Counter((each.device, each.software) for each in runs.values())
    facts = [
        f"{names.count(count, 'run')}. Device: {device}. Software: {software}."
        for (device, software), count in machines.most_common()
    ]
    source = source_of(plan)
    yield Bullets([*source.provenance_notes, *facts, f"{_SIGNATURE} {version('dgbench')}."])
    if source.can_launch:
        yield Folded("The versions of the algorithms and the data", _versions(score_sets))
        yield Folded(
            "The sweep file", Code("toml", portable.without_folders(plan.origin.text).strip())
        )


def _versions(score_sets: Sequence[ScoreSet]) -> Table:
    lines: dict[tuple[str, str, str], set[str]] = {}
    for dataset in (score_set.rows[0].dataset for score_set in score_sets):
        key = "dataset", dataset.label, str(dataset.components[0].version)
        lines[key] = {each.fingerprint[:12] for each in dataset.components if each.fingerprint}
    for row in (row for score_set in score_sets for row in score_set.rows):
        key = "algorithm", row.algorithm.label, str(row.algorithm.component.version)
        lines.setdefault(key, set()).update(row.code_hashes)
        for each in row.algorithm.refines.chain if row.algorithm.refines else ():
            lines.setdefault(("refinement", each.name, str(each.version)), set())
    body = [[*key, names.listing(sorted(hashes), 3)] for key, hashes in lines.items()]
    caption = "The hash is of a dataset's content, or of the outside code that a row's runs used."
    return Table(caption, ["Kind", "Name", "Version", "Hash"], body, [], name_columns=4)
