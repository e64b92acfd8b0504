"""Reads the docs: their code blocks, the commands in those, and their links."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", "data/README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]

_FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def blocks(page):
    """The language and text of each fenced block."""
    for indent, language, text in _FENCE.findall((ROOT / page).read_text(encoding="utf-8")):
        yield language, re.sub(f"(?m)^{indent}", "", text)


def commands(script):
    """The words of each."""
    lines = script.replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def _prose(path):
    return _FENCE.sub("", path.read_text(encoding="utf-8"))


def links(page):
    """Those within the project."""
    targets = re.findall(r"\]\(([^)\s]+)\)", _prose(ROOT / page))
    return [target for target in targets if not re.match(r"\w+:", target)]


def anchors(path):
    """As GitHub makes them from headings."""
    headings = re.findall(r"(?m)^#+ (.*)", _prose(path))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
