"""The options of `train` and `sweep` that stand for config fields."""

import argparse
from pathlib import Path


def add_zero_shot(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--zero-shot", type=Path, metavar="FILE", help="a fixed list of zero-shot triplets")


def overrides(arguments: argparse.Namespace) -> list[str]:
    zero_shot = [f"--config.evaluate.zero_shot={arguments.zero_shot}"] if arguments.zero_shot else []
    return [*arguments.overrides, *zero_shot]
