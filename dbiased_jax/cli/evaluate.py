"""`evaluate`: restore a run and score it."""

import argparse
from pathlib import Path

from dbiased_jax.cli import score_options
from dbiased_jax.core.graphs import SPLITS
from dbiased_jax.files.input_guard import SET_FILES, files_below, refuse_inputs
from dbiased_jax.runtime import hosts


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workdir", type=Path, metavar="RUN", help="a run or export; default: the bundled model"
    )
    parser.add_argument("--data", type=Path, metavar="DIR", help="default: the set that the run trained on")
    parser.add_argument("--split", choices=SPLITS, default="test", help="default: test")
    parser.add_argument("--checkpoint", choices=("best", "latest"), help="default: the config's train.keep")
    parser.add_argument("--prior", action="store_true", help="score the frequency prior in the model's place")
    parser.add_argument(
        "--on-detections",
        action="store_true",
        dest="detected",
        help="score a PredCls run as SGDet, on the set's detections",
    )
    score_options.add_balance(parser)
    parser.add_argument("--frontier", action="store_true", help="also trace R against mR over the balance")
    score_options.add_arguments(parser)


@hosts.together()
def run(arguments: argparse.Namespace) -> None:
    from dbiased_jax.inference.evaluation import evaluate
    from dbiased_jax.runs.run import Run
    from dbiased_jax.runs.trained_model import BUNDLED_MODEL

    workdir = arguments.workdir or BUNDLED_MODEL
    if arguments.json and not arguments.data:
        trained_on = workdir / Run.open(workdir).config.data.path
        refuse_inputs([arguments.json], files_below(trained_on, SET_FILES))
    options = {
        name: vars(arguments)[name]
        for name in ("checkpoint", "balance", "frontier", "prior", "zero_shot", "detected")
    }
    score_options.report(arguments, lambda: evaluate(workdir, arguments.data, arguments.split, **options))
