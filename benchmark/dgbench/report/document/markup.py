"""A report's parts, and how to render them as one HTML page or as markdown."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import TypeAlias

from dgbench.report.layout import Table
from dgbench.report.tables import formats, html_page


@dataclass(frozen=True)
class Heading:
    level: int
    text: str


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Code:
    language: str
    text: str


@dataclass(frozen=True)
class Picture:
    #: Relative to the report's folder. Only letters, digits and -./ are used.
    path: str
    description: str
    png: bytes
    #: In CSS pixels.
    width: int


@dataclass(frozen=True)
class Folded:
    summary: str
    part: "Part"


#: A string is a paragraph.
Part: TypeAlias = str | Heading | Bullets | Code | Picture | Folded | Table


def html(title: str, parts: Sequence[Part]) -> str:
    links = [
        f'<a href="#part-{i}">{escape(part.text)}</a>'
        for i, part in enumerate(parts)
        if isinstance(part, Heading) and part.level == 2
    ]
    top = [f"<h1>{escape(title)}</h1>", f"<nav>{' '.join(links)}</nav>"]
    return html_page.page(title, [*top, *(_html(part, i) for i, part in enumerate(parts))])


def markdown(title: str, parts: Sequence[Part]) -> str:
    return "\n\n".join(map(_markdown, [Heading(1, title), *parts])) + "\n"


def _html(part: Part, position: int) -> str:
    match part:
        case Heading(level, text):
            return f'<h{level} id="part-{position}">{escape(text)}</h{level}>'
        case Bullets(items):
            return "\n".join(["<ul>", *(f"<li>{escape(item)}</li>" for item in items), "</ul>"])
        case Code(_, text):
            return f"<pre><code>{escape(text)}</code></pre>"
        case Picture(_, description, png, width):
            source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
            return (
                f'<figure><img alt="{escape(description)}" width="{width}" src="{source}"></figure>'
            )
        case Folded(summary, inner):
            content = _html(inner, position)
            return f"<details><summary>{escape(summary)}</summary>\n{content}\n</details>"
        case Table():
            return html_page.figure(part)
    return f"<p>{escape(part)}</p>"


def _markdown(part: Part) -> str:
    match part:
        case Heading(level, text):
            return "#" * level + " " + re.sub("#$", r"\\#", formats.markdown_text(text))
        case Bullets(items):
            return "\n".join(f"- {formats.markdown_text(item)}" for item in items)
        case Code(language, text):
            fence = "`" * (1 + max(map(len, re.findall("``+", text)), default=2))
            return f"{fence}{language}\n{text}\n{fence}"
        case Picture(path, description, _, _):
            plain = re.sub(r"[\[\]]", "", description)  # brackets would end the alt text early
            return f"![{formats.markdown_text(plain)}]({path})"
        case Folded(summary, inner):
            content = _markdown(inner)
            return f"<details><summary>{escape(summary)}</summary>\n\n{content}\n\n</details>"
        case Table():
            return formats.markdown([part]).rstrip()
    return formats.markdown_text(part)
