"""The options and output that `evaluate` and `score` share, and the balance option of any verb."""

import argparse
import contextlib
import json
from collections.abc import Callable
from pathlib import Path

from dbiased_jax.files.output import open_output
from dbiased_jax.metrics.frontier import AUTO, Balance
from dbiased_jax.metrics.scores import Scores
from dbiased_jax.reports.tables import format_scores
from dbiased_jax.runtime import hosts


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


def add_balance(
    parser: argparse.ArgumentParser, purpose: str = "0 aims at recall, and 1 at mean recall"
) -> None:
    """`decoding.resolve_balance` turns the value into a number."""
    parser.add_argument(
        "--balance", type=_balance, metavar="B", help=f"{purpose}; {AUTO}: the best on validation"
    )


def _balance(text: str) -> Balance:
    try:
        return AUTO if text == AUTO else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a number from 0 to 1 nor {AUTO}") from None


def report(arguments: argparse.Namespace, compute: Callable[[], Scores]) -> None:
    """Opens the --json file first, so that a refusal comes before the work."""
    if not hosts.is_writer():
        compute()
        return
    with (
        open_output(arguments.json, arguments.overwrite)
        if arguments.json
        else contextlib.nullcontext() as file
    ):
        scores = compute()
        if file:
            file.write(json.dumps(scores.to_json(), ensure_ascii=False, indent=1) + "\n")
    print(format_scores(scores, arguments.per_predicate, frontier=True))
