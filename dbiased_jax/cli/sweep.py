"""`sweep`: train a table's runs, over seeds."""

import argparse
import logging
from pathlib import Path

from tabulate import tabulate

from dbiased_jax.cli import config_options, shard_option

logger = logging.getLogger(__name__)

_FIGURES = ("R@50", "mR@50", "Mean")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Any config field can be set for all runs, as in --config.train.steps=1000."
    parser.add_argument(
        "--config", required=True, metavar="C", help="a .py file or a built-in name, such as vrd_tables"
    )
    parser.add_argument("--workdir", type=Path, metavar="DIR", help="default: runs/<config>")
    config_options.add_data(parser)
    config_options.add_zero_shot(parser)
    parser.add_argument(
        "--shard", type=shard_option.parse, metavar="I/N", help="only every Nth run, from the Ith (from 0)"
    )


def run(arguments: argparse.Namespace) -> int:
    from dbiased_jax.config import loading
    from dbiased_jax.config.sweeps import Sweep

    sweep = Sweep.load(arguments.config)
    workdir = arguments.workdir or loading.default_workdir(arguments.config)

    from dbiased_jax.training.sweep import run_sweep

    outcomes = list(
        run_sweep(
            sweep,
            workdir,
            config_options.first_set(arguments),
            config_options.overrides(arguments),
            arguments.shard,
        )
    )
    rows = [
        [folder.relative_to(workdir).as_posix(), *(scores.metrics[name] for name in _FIGURES)]
        for folder, scores, _ in outcomes
        if scores
    ]
    print(tabulate(rows, ["Run", *_FIGURES], floatfmt=".2f"))
    if failures := [f"\n{folder}: {failure}" for folder, _, failure in outcomes if failure]:
        logger.error(
            "%d of %d runs failed. The same command tries them again.%s",
            len(failures),
            len(outcomes),
            "".join(failures),
        )
        return 1
    logger.info("For tables and figures: dbiased report %s --out DIR", workdir)
    return 0
