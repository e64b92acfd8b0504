"""The options of `train` and `sweep` that stand for config fields."""

import argparse
from pathlib import Path


def add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        nargs="+",
        default=[],
        action="extend",
        metavar="DIR",
        help="a prepared set, and any more to train on beside it; default: the config's",
    )


def first_set(arguments: argparse.Namespace) -> Path | None:
    return next(iter(arguments.data), None)


def add_zero_shot(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--zero-shot", type=Path, metavar="FILE", help="a fixed list of zero-shot triplets")


def overrides(arguments: argparse.Namespace) -> list[str]:
    zero_shot = [f"--config.evaluate.zero_shot={arguments.zero_shot}"] if arguments.zero_shot else []
    others = tuple(map(str, arguments.data[1:]))
    return [*arguments.overrides, *zero_shot, *([f"--config.data.other_paths={others!r}"] if others else [])]
