"""The arguments that give a model other names, shared by `predict` and `export`."""

import argparse
from pathlib import Path
from typing import Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--classes", metavar="NAMES", help="the objects to look for, between commas")
    parser.add_argument("--predicates", metavar="NAMES", help="the relations to look for, between commas")
    parser.add_argument("--vocabulary", type=Path, metavar="FILE", help="both lists, from a file")


def given(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: vars(arguments)[name] for name in ("classes", "predicates", "vocabulary")}
