"""LaTeX and HTML, with names that mean something in them."""

from html.parser import HTMLParser

from hypothesis import given
from hypothesis import strategies as st

from dgbench.report.layout import Table
from dgbench.report.scores.notes import Note
from dgbench.report.tables import formats
from tests.helpers import compile_latex
from tests.report.made_up import fill_lifelike, fill_scores
from tests.report.test_claims import SCORES
from tests.report.test_tables import HOSTILE, cells

NAMES = [*HOSTILE, "東京 Москва", "Việt Þór ą Ω", "</td><script>x</script>", "\\end{table}"]
PLAIN = Table("a", ["a", "b"], [["a", "1"]], [Note("a", "a")])


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.addresses = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_every_kind_of_table_compiles_alone_and_in_a_paper(store, dgbench):
    dataset = "R&D_#1 100%"
    tables = f"[dataset.'{dataset}']\nkind = 'Blobs'\nscramble = 'west'\n"
    fill_lifelike(store, ["ERM", *NAMES], tables, datasets=["Blobs", dataset])
    kinds = ["scores", "summary", "differences", "choices", "cost"]
    flags = ["--format", "latex", *(f"--show={kind}" for kind in kinds), "--baseline", NAMES[2]]
    log = compile_latex(dgbench("table", "toy", *flags, "--standalone").stdout)
    assert "Overfull" not in log
    assert "too large" not in log
    text = dgbench("table", "toy", *flags, "--caption", " ".join(NAMES), "--label", "tab:a").stdout
    assert r"\label{tab:a-2}" in text
    compile_latex(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{text}\end{{document}}"
    )


def test_any_character_compiles():
    characters = "".join(map(chr, [*range(0x250), *range(0x370, 0x460), *range(0x1E00, 0x2300)]))
    rows = [[characters[i : i + 12], "-1.0"] for i in range(0, len(characters), 12)]
    table = Table("😀 東 \u202e", ["Name", "-90%"], rows, [Note("a", characters[:128])])
    assert "too large" not in compile_latex(formats.latex([table], standalone=True))


def test_a_long_table_is_continued_and_loses_no_row():
    rows = [[f"row{i}x", "1"] for i in range(90)]
    text = formats.latex([Table("Long", ["a", "b"], rows, [Note("Last.")], frozenset({(89, 1)}))])
    assert (text.count("Continued."), text.count("Last."), text.count(r"\textbf")) == (2, 1, 1)
    assert [text.count(name) for name, _ in rows] == [1] * 90
    assert text.index(r"\textbf") > text.index("row89x")


def test_negative_numbers_and_names_stay_readable():
    table = Table("-90%: x", ["Algorithm", "-90%", "+80%"], [["-90%", "-1.5", "<0.001"]], [])
    assert "\\" not in formats.markdown([table])
    assert cells(formats.markdown([table]))[1] == table.body[0]
    assert r"-90\% & $-$1.5 &" in " ".join(formats.latex([table]).split())


@given(st.text("ab <>&;\"'/!-#", min_size=1))
def test_any_name_survives_html_as_text(name):
    table = Table(name, [name, "b"], [[name, "1"]], [Note(name, name)])
    page, plain = (Page(formats.html([each], name)) for each in (table, PLAIN))
    assert page.tags == plain.tags
    assert page.texts.count(name) >= 5


def test_html_has_the_marks_and_is_a_page_on_request(store, dgbench):
    fill_scores(store, SCORES)
    fragment = dgbench("table", "toy", "--format", "html").stdout
    assert "<strong>↑ 80.0 ± 6.4</strong>" in fragment
    assert "body" not in Page(fragment).tags
    page = dgbench("table", "toy", "--format", "html", "--standalone").stdout
    assert page.startswith("<!DOCTYPE html>")
    assert fragment in page
