"""`score`: any model's graph lines against the truth."""

import argparse
import contextlib
import json
from pathlib import Path

from dbiased_jax.formats.output import open_output
from dbiased_jax.graphs import PROTOCOLS, SPLITS, TASKS
from dbiased_jax.metrics.files import ALL_SPLITS, score_files
from dbiased_jax.reports.tables import format_scores


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("truth", type=Path, metavar="TRUTH", help="annotations, as graph lines")
    parser.add_argument("predictions", type=Path, metavar="PREDICTIONS", help="graph lines with the same ids")
    parser.add_argument("--protocol", choices=PROTOCOLS, default="vg", help="default: vg")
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
    parser.add_argument(
        "--zero-shot",
        type=Path,
        metavar="FILE",
        help="a fixed JSON list of zero-shot triplets, by name or id",
    )
    parser.add_argument("--per-predicate", action="store_true", help="also print each predicate's figures")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write all figures, not rounded")
    parser.add_argument("--overwrite", action="store_true", help="replace an existing --json file")


def run(arguments: argparse.Namespace) -> None:
    with contextlib.ExitStack() as outputs:
        if arguments.json:
            json_file = outputs.enter_context(open_output(arguments.json, arguments.overwrite))
        scores = score_files(
            arguments.truth,
            arguments.predictions,
            protocol=arguments.protocol,
            task=arguments.task,
            split=arguments.split,
            vocabulary=arguments.vocabulary,
            seen=arguments.seen,
            zero_shot=arguments.zero_shot,
        )
        if arguments.json:
            json_file.write(json.dumps(scores.to_json(), ensure_ascii=False, indent=1) + "\n")
    print(format_scores(scores, arguments.per_predicate))
