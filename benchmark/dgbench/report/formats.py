"""Markdown, LaTeX and CSV. Whatever a name holds, it stays text."""

import re
from collections.abc import Callable, Sequence

import pandas as pd
from tabulate import tabulate

from dgbench.report.notes import Note
from dgbench.report.tables import Table

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi - pi rho varsigma "
    "sigma tau upsilon phi chi psi omega"
)
_LATEX = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "'": r"\textquotesingle{}",
        "`": r"\textasciigrave{}",
        # After \\ or a rule, these would be read as an argument.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        # pdflatex takes accented Latin letters, but not these, which labels often hold.
        **{chr(0x3B1 + i): f"$\\{name}$" for i, name in enumerate(_GREEK.split()) if name != "-"},
        "†": r"\dag{}",
        "±": r"$\pm$",
        "–": r"\textendash{}",
    }
)


def markdown(tables: Sequence[Table]) -> str:
    blocks = []
    for table in tables:
        blocks += [_markdown_text(table.caption), _grid(table, _markdown_text, "pipe")]
        if table.notes:
            blocks.append("\n".join(f"- {_markdown_note(note)}" for note in table.notes))
    return "\n\n".join(blocks) + "\n"


def latex(tables: Sequence[Table]) -> str:
    """Needs the booktabs package."""
    return "\n".join(map(_latex_table, tables))


def csv(scores: pd.DataFrame) -> str:
    text_columns = [name for name in scores.columns if name not in ("trial", "value")]
    safe = scores.assign(**{name: scores[name].map(_spreadsheet_text) for name in text_columns})
    return safe.to_csv(index=False, lineterminator="\n")


def _grid(table: Table, escape: Callable[[str], str], style: str) -> str:
    return tabulate(
        [[escape(cell) for cell in row] for row in table.body],
        [escape(cell) for cell in table.header],
        tablefmt=style,
        colalign=["left", *["right"] * (len(table.header) - 1)],
        disable_numparse=True,
    )


def _markdown_text(text: str) -> str:
    # An underscore inside a word, and a bracket that no link follows, mean nothing: left legible.
    special = r"[\\`*<>|&$~]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[:])|^[#+=-]"
    text = re.sub(special, r"\\\g<0>", " ".join(text.split()))
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", text)  # would start a numbered list


def _markdown_note(note: Note) -> str:
    text = _markdown_text(note.text)
    if note.command is None:
        return text
    command = " ".join(note.command.splitlines())
    fence = "`" * (1 + max(map(len, re.findall("`+", command)), default=0))
    return f"{text} {fence}{command}{fence}"


def _latex_text(text: str) -> str:
    escaped = " ".join(text.split()).translate(_LATEX)
    return re.sub("-(?=-)", "-{}", escaped)  # or --set would be typeset with a dash


def _latex_table(table: Table) -> str:
    # tabulate's booktabs style does its own, incomplete, escaping; its raw style has \hline.
    grid = _grid(table, _latex_text, "latex_raw")
    for rule in (r"\toprule", r"\midrule", r"\bottomrule"):
        grid = grid.replace(r"\hline", rule, 1)
    lines = [r"\begin{table}", r"\centering", rf"\caption{{{_latex_text(table.caption)}}}"]
    if len(table.header) > 5:  # so that six targets and their average fit an article's page
        lines.append(r"\footnotesize\setlength{\tabcolsep}{2.2pt}")
    lines += [r"\smallskip", grid, r"\par\smallskip"]
    for note in table.notes:
        command = rf" \texttt{{{_latex_text(note.command)}}}" if note.command else ""
        lines.append(rf"{{\footnotesize\raggedright {_latex_text(note.text)}{command}\par}}")
    return "\n".join([*lines, r"\end{table}", ""])


def _spreadsheet_text(text: str) -> str:
    """A leading apostrophe stops a spreadsheet from running a name. "-90%" is harmless as it is."""
    is_formula = re.match(r"\s*[=@+-]|[\t\r]", text) and not re.fullmatch(
        r"[+-][\d.]+(e[+-]\d+|%)?", text
    )
    return f"'{text}" if is_formula else text
