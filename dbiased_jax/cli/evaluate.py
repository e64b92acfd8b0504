"""`evaluate`: restore a run and score it."""

import argparse
import contextlib
import json
from pathlib import Path

from dbiased_jax.formats.output import open_output
from dbiased_jax.graphs import SPLITS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workdir", type=Path, required=True, metavar="RUN")
    parser.add_argument("--data", type=Path, metavar="DIR", help="default: the set that the run trained on")
    parser.add_argument("--split", choices=SPLITS, default="test", help="default: test")
    parser.add_argument("--checkpoint", choices=("best", "latest"), help="default: the config's train.keep")
    parser.add_argument("--prior", action="store_true", help="score the frequency prior in the model's place")
    parser.add_argument("--zero-shot", type=Path, metavar="FILE", help="a fixed list of zero-shot triplets")
    parser.add_argument("--per-predicate", action="store_true", help="also print each predicate's figures")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write all figures, not rounded")
    parser.add_argument("--overwrite", action="store_true", help="replace an existing --json file")


def run(arguments: argparse.Namespace) -> None:
    from dbiased_jax.inference.evaluation import evaluate
    from dbiased_jax.reports.tables import format_scores

    with contextlib.ExitStack() as outputs:
        if arguments.json:
            json_file = outputs.enter_context(open_output(arguments.json, arguments.overwrite))
        scores = evaluate(
            arguments.workdir,
            arguments.data,
            arguments.split,
            checkpoint=arguments.checkpoint,
            prior=arguments.prior,
            zero_shot=arguments.zero_shot,
        )
        if arguments.json:
            json_file.write(json.dumps(scores.to_json(), ensure_ascii=False, indent=1) + "\n")
    print(format_scores(scores, arguments.per_predicate))
