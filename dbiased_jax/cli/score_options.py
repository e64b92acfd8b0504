"""The options and output that `evaluate` and `score` share."""

import argparse
import contextlib
import json
from collections.abc import Callable
from pathlib import Path

from dbiased_jax.formats.output import open_output
from dbiased_jax.metrics.scores import Scores
from dbiased_jax.reports.tables import format_scores


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--zero-shot",
        type=Path,
        metavar="FILE",
        help="a fixed JSON list of zero-shot triplets, by name or id",
    )
    parser.add_argument("--per-predicate", action="store_true", help="also print each predicate's figures")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write all figures, not rounded")
    parser.add_argument("--overwrite", action="store_true", help="replace an existing --json file")


def report(arguments: argparse.Namespace, compute: Callable[[], Scores]) -> None:
    """Opens the --json file first, so that a refusal comes before the work."""
    with (
        open_output(arguments.json, arguments.overwrite)
        if arguments.json
        else contextlib.nullcontext() as file
    ):
        scores = compute()
        if file:
            file.write(json.dumps(scores.to_json(), ensure_ascii=False, indent=1) + "\n")
    print(format_scores(scores, arguments.per_predicate))
