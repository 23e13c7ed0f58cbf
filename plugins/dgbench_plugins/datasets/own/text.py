"""Columns of free text."""

import dgbench as dg


class TextOptions(dg.Options):
    text: list[str] = []
