"""Published rows: the bundled tables, users' files, and the note on what differs."""

import csv
import io
import re
from pathlib import Path
from statistics import fmean

import pytest

from dgbench.importing import known
from dgbench.planning.spec import Component, Patience
from dgbench.registry import Registry
from dgbench.report.reported.sources import read_published
from tests.importing import sweeps as domainbed
from tests.report.made_up import OTHER, fill_scores
from tests.report.test_tables import cells, marked_cells
from tests.test_docs import blocks

HEADING = "*Reported, not tested*"
CLEAN = (
    "algorithm,north,east,south,west,Avg,citation\nSWAD,91.5 ± 0.5,92.5,93,95,93.1 ± 0.2,Cha 2021\n"
)
ROW = ["SWAD [a]", "91.5 ± 0.5", "92.5", "93.0", "95.0", "93.1 ± 0.2"]


@pytest.fixture
def table_with(store, dgbench):
    fill_scores(store, {"ERM": [50, 60, 70], "Good": [69, 80, 91]}, targets=None)

    def command(text, *flags, exits=0):
        Path("paper.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return dgbench("table", "toy", "--reported", "paper.csv", *flags, exits=exits)

    return command


@pytest.fixture
def pacs(dgbench):
    for target in range(4):
        domainbed.run({}, (target,), domains=4, dataset="PACS", steps=201)
    dgbench("import", "domainbed", "sweep", "--name", "old")
    return lambda *flags: dgbench("table", "old", *flags).stdout


def test_a_reported_row_is_set_apart_and_changes_no_mark(table_with, dgbench):
    table = table_with(CLEAN, "--order", "score").stdout
    alone = marked_cells(dgbench("table", "toy", "--order", "score").stdout)
    assert marked_cells(table) == [*alone, [HEADING, *[""] * 5], ROW]
    assert "[a] Cha 2021. Not stated: rule, backbone, steps, trials, candidates." in table
    assert "SWAD" not in table_with(CLEAN, "--show", "differences", "--format", "csv").stdout
    lines = list(csv.DictReader(io.StringIO(table_with(CLEAN, "--format", "csv").stdout)))
    assert lines[0]["trial"] == "0"
    assert [
        lines[-1][key] for key in ("target", "trial", "value", "error", "source", "status")
    ] == [*("", "", "0.931", "0.002", "Cha 2021", "reported")]


def test_a_published_average_stands_only_over_all_the_domains(table_with):
    some = ["--target", "north", "--target", "east"]
    assert cells(table_with(CLEAN, *some).stdout)[-1] == [*ROW[:3], "92.0"]
    table = table_with("algorithm,Avg,citation\nSWAD,93,Cha 2021\n", *some).stdout
    assert HEADING not in table
    assert "no figure for these targets: SWAD [a]" in table


def test_the_note_names_what_differs_and_an_oracle_is_named_on_its_row(table_with):
    text = "Algorithm,north,Rule,Backbone,Frozen,Steps,Trials,Candidates,Citation\n"
    text += 'SWAD,90,oracle,ResNet-50,yes,"5,001",3,20,Cha <b>2021\n'
    table = table_with(text).stdout
    assert cells(table)[-1][0] == "SWAD [a] (ORACLE)"
    assert (
        r"[a] Cha \<b\>2021. Its protocol differs: rule oracle (here training-domain); backbone "
        "ResNet-50 (here mlp); frozen true (here false); steps 5001 (here 12); candidates 20 "
        "(here 1).\n"
    ) in table


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffTable 1\r\n\r\n" + CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
        CLEAN.replace(",", "\t").replace("north", " NORTH ").replace("Avg", "Mean") + "\t\t\n",
        CLEAN.replace("± 0.5", "% (0.5)").replace(" ± 0.2", r"$\pm$0.2"),
        "dataset,target,algorithm,value,error,citation\nblobs,north,SWAD,0.915,0.005,Cha 2021\n"
        + "".join(
            f"Blobs,{cell},Cha 2021\n"
            for cell in ["east,SWAD,.925,", "south,SWAD,.93,", "west,SWAD,.95,", ",SWAD,.931,.002"]
        ),
    ],
)
def test_files_as_people_save_them(table_with, text):
    assert cells(table_with(text).stdout)[-1] == ROW


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("north", "nord"), "line 2: unknown domain of Blobs 'nord'. Did you mean"),
        ("algorithm,target,value\nSWAD,mars,90", "line 2: unknown domain of Blobs 'mars'"),
        ("algorithm,dataset,A\nSWAD,PACS,90", "has figures for PACS, and none for Blobs"),
        ("algorithm,metric,north\nSWAD,f1,90", "gives f1, and not accuracy"),
        (CLEAN.replace("92.5", "good"), "line 2, east: 'good' is not a figure"),
        (CLEAN.replace("92.5", "92 5"), "line 2, east: '92 5' is not a figure"),
        (CLEAN.replace("92.5", "925"), "925 is over 100%"),
        (CLEAN.replace("92.5,", ""), "line 2 has fewer cells than the header"),
        (CLEAN.replace("east", "North"), "several columns are named north"),
        (CLEAN.replace("Cha 2021", ""), "line 2 has no citation"),
        (CLEAN + CLEAN.partition("\n")[2], "line 2 and line 3 both give SWAD on north"),
        (CLEAN.partition("\n")[0], "has no figures"),
        (CLEAN.encode("cp1252"), 'Save it as "CSV UTF-8"\n'),
        ("algorithm,north,steps\nSWAD,90,many", "steps is 'many'"),
    ],
)
def test_a_bad_file_names_its_cause(table_with, text, cause):
    error = table_with(text, exits=2).stderr
    assert "--reported: paper.csv" in error
    assert cause in error


def test_reported_rows_cannot_be_compared_with(table_with, dgbench):
    assert "has no trials" in table_with(CLEAN, "--baseline", "swad", exits=2).stderr
    assert "cannot be combined" in table_with(CLEAN, "--per-class", exits=2).stderr
    error = dgbench("table", "toy", "--reported", "domainbed", exits=2).stderr
    assert "Did you mean 'domainbed-2020'?" in error


def test_a_variant_of_a_dataset_takes_its_own_lines_before_those_of_its_kind(store, dgbench):
    fill_scores(store, {"ERM": [50, 60, 70]}, OTHER, datasets=["Blobs", "Other"])
    header, flags = "algorithm,dataset,north,steps\n", ["--reported", "p.csv", "--show", "summary"]
    Path("p.csv").write_text(header + "SWAD,blobs.,90 (1),12.0\nSWAD,Other,70,12.0\n")
    last = cells(dgbench("table", "toy", *flags).stdout)[-1]
    assert last == ["SWAD [a]", "90.0 ± 1.0", "70.0", "80.0", *"–––"]
    Path("p.csv").write_text(header + "SWAD,Blobs,90,12\n")
    assert cells(dgbench("table", "toy", *flags).stdout)[-1][1:3] == ["90.0", "90.0"]
    Path("p.csv").write_text(header + "SWAD,,90,12\n")
    assert "line 2 has no dataset" in dgbench("table", "toy", *flags, exits=2).stderr


def test_two_files_cannot_give_one_row(table_with):
    Path("copy.csv").write_text(CLEAN, encoding="utf-8")
    assert "two sources give SWAD" in table_with(CLEAN, "--reported", "copy.csv", exits=2).stderr


def test_the_documented_file_has_domainbeds_figures(pacs):
    Path("paper.csv").write_text(blocks("docs/leaderboards.md", "csv"), encoding="utf-8")
    flags = ["--rule", "training-domain", "--algorithm", "ERM", "--reported"]
    assert cells(pacs(*flags, "paper.csv")) == cells(pacs(*flags, "domainbed-2020"))


def test_the_bundled_tables_follow_the_rule_of_each_table(pacs):
    flags = ["--reported", "domainbed-2020", "--reported", "refinements"]
    table = pacs(*flags, "--rule", "training-domain")
    rows = {row[0]: row[1:] for row in cells(table)}
    assert rows["ERM [a]"] == ["84.7 ± 0.4", "80.8 ± 0.6", "97.2 ± 0.3", "79.3 ± 1.0", "85.5 ± 0.2"]
    assert rows["SWAD [c]"] == [*"––––", "88.1 ± 0.1"]
    assert "ARM [a]†" in rows
    assert "differs: steps 5001 (here 201); trials 3 (here 1); candidates 20 (here 1)" in table
    table = pacs(*flags, "--rule", "oracle", "--algorithm", "ERM")
    assert [row[-1] for row in cells(table)[3:]] == ["86.7 ± 0.3", "85.5"]
    assert "rule training-domain (here oracle)" in table


def test_the_note_tells_domainbeds_network_from_a_frozen_or_changed_one(store, pacs):
    resnet = Component(name="torchvision", options={"model": "resnet50.IMAGENET1K_V1"})
    plan = store.sweeps.plan("old")

    def differences(**fields):
        dataset = plan.datasets[0].model_copy(update=fields)
        store.sweeps.save(plan.model_copy(update={"datasets": (dataset,)}))
        return pacs("--reported", "domainbed-2020", "--rule", "oracle")

    assert "differs: steps 5001" in differences(backbone=resnet)
    assert "differs: frozen false (here true); steps" in differences(frozen=resnet)
    unfrozen = differences(backbone=resnet, backbone_options={"freeze_bn": False})
    assert "backbone ResNet-50 (here ResNet-50 with unfrozen batch norm)" in unfrozen
    patience = Patience(evaluations=3, metric=Component(name="accuracy"))
    rows = tuple(a.model_copy(update={"patience": patience}) for a in plan.datasets[0].algorithms)
    assert "patience none (here 3)" in differences(algorithms=rows)
    coarse = plan.datasets[0].domains[0]
    assert f"none (here {coarse})" in differences(coarse_domains=(coarse,))


def test_domainbeds_averages_are_those_of_its_targets():
    lines = read_published("domainbed-2020")
    assert len(lines) == 3 * 7 * 14
    for line in lines:
        *targets, average = line.figures.items()
        assert tuple(name for name, _ in targets) == known.DOMAINS[line.dataset]
        assert fmean(figure.mean for _, figure in targets) == pytest.approx(
            average[1].mean, abs=0.1
        )


def test_domainbeds_names_stand_for_the_built_in_domains():
    for name, folders in known.FOLDER_NAMES.items():
        assert Registry().load("dataset", name).domains == folders
        for short, folder in zip(known.DOMAINS[name], folders, strict=True):
            assert folder.casefold().replace("ocation_", "").startswith(short.casefold())


@pytest.mark.shared
@pytest.mark.parametrize(
    ("table", "page", "count"),
    [("domainbed-2020", "algorithms.md", 18 * 7), ("refinements", "refinements.md", 8 * 5)],
)
def test_the_bundled_figures_agree_with_the_reference(shared_data, table, page, count):
    ours = {(e.algorithm, e.rule, e.dataset): e.figures["Avg"] for e in read_published(table)}
    text = (shared_data.parent / page).read_text(encoding="utf-8")
    [header, *rows] = cells(re.search(r"^\|.* \| VLCS \|.*\n(\|.*\n)+", text, re.MULTILINE)[0])
    rules = {"leave-one-out": "leave-one-domain-out", "oracle": "oracle"}
    compared = 0
    for label, *figures in (row for row in rows if not row[0].startswith("-")):
        name, _, more = label.replace("Ensemble of ERM runs", "ERM ensemble").partition(", ")
        for dataset, cell in zip(header[1:], figures, strict=True):
            if dataset in known.DOMAINS:
                expected = tuple(map(float, cell.split("±")))
                figure = ours[name, rules.get(more, "training-domain"), dataset]
                assert figure[: len(expected)] == expected
                compared += 1
    assert compared == count
