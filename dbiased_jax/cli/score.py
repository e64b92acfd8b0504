"""`score`: any model's graph lines against the truth."""

import argparse
from pathlib import Path

from dbiased_jax.cli import score_options
from dbiased_jax.core.graphs import PROTOCOLS, SPLITS, TASKS
from dbiased_jax.metrics.file_scoring import ALL_SPLITS, score_files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("truth", type=Path, metavar="TRUTH", help="annotations, as graph lines")
    parser.add_argument(
        "predictions", type=Path, metavar="PREDICTIONS", help="graph lines of the same images"
    )
    parser.add_argument(
        "--protocol", choices=PROTOCOLS, default="vg", help="how recall is counted; default: vg"
    )
    parser.add_argument("--task", choices=TASKS, help="names the result; predcls and sgcls add A@K")
    parser.add_argument(
        "--split", choices=(*SPLITS, ALL_SPLITS), help="default: the truth's only split, or else test"
    )
    parser.add_argument(
        "--vocabulary", type=Path, metavar="FILE", help="all names; default: those that the truth uses"
    )
    parser.add_argument(
        "--seen", type=Path, metavar="FILE", help="training graph lines, for zero-shot, head and tail recall"
    )
    score_options.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    options = {
        name: vars(arguments)[name]
        for name in ("protocol", "task", "split", "vocabulary", "seen", "zero_shot")
    }
    score_options.report(arguments, lambda: score_files(arguments.truth, arguments.predictions, **options))
