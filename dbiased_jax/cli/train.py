"""`train`: train, validate, then test."""

import argparse
import logging
from pathlib import Path

from dbiased_jax.cli import config_options
from dbiased_jax.runtime import hosts

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Any config field can be set as in --config.train.steps=1000."
    parser.add_argument(
        "--config",
        metavar="C",
        help="a .py file or a built-in name, with any variants, as in vrd:vctree,plain "
        "(default: base, or that of the run that resumes)",
    )
    parser.add_argument("--workdir", type=Path, metavar="RUN", help="default: runs/<config>")
    config_options.add_data(parser)
    config_options.add_zero_shot(parser)
    parser.add_argument("--per-predicate", action="store_true", help="also print each predicate's figures")


def run(arguments: argparse.Namespace) -> None:
    from dbiased_jax.config import loading

    # A config file is code, and may start JAX.
    hosts.initialize()
    request = loading.request(arguments.config, config_options.overrides(arguments))
    workdir = arguments.workdir or loading.default_workdir(arguments.config or loading.DEFAULT)

    from dbiased_jax.reports.tables import format_scores
    from dbiased_jax.training.train import train

    scores = train(request, workdir, config_options.first_set(arguments))
    logger.info("The run is in %s.", workdir)
    if scores and hosts.is_writer():
        print(format_scores(scores, arguments.per_predicate))
