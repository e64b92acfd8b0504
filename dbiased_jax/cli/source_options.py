"""The arguments that name an annotation source, shared by `convert`, `prepare` and `draw`."""

import argparse
from pathlib import Path

from dbiased_jax.core.graphs import PROTOCOLS, GraphSet
from dbiased_jax.formats import readers
from dbiased_jax.formats.options import ReadOptions
from dbiased_jax.formats.readers.base import FORMATS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_reading_arguments(parser, "SOURCE", "an annotation file or folder")
    parser.add_argument("--protocol", choices=PROTOCOLS, help="how the set is scored; default: the format's")


def add_reading_arguments(parser: argparse.ArgumentParser, source_name: str, source_help: str) -> None:
    parser.add_argument("source", type=Path, metavar=source_name, help=source_help)
    choices = f"{', '.join(FORMATS)}, or one that a --plugin registers; default: %(default)s"
    parser.add_argument("--format", default=readers.DEFAULT, metavar="NAME", help=choices)
    parser.add_argument(
        "--format-setting", action="append", default=[], metavar="NAME=VALUE", help="may be repeated"
    )
    parser.add_argument(
        "--photos", type=Path, metavar="DIR", help="the folder that holds the photos, at any depth"
    )
    parser.add_argument("--vocabulary", type=Path, metavar="FILE", help="fixes the classes and their order")
    parser.add_argument("--drop-unknown", action="store_true", help="leave out names that --vocabulary lacks")
    parser.add_argument("--keep-classes", type=int, metavar="N", help="keep the N commonest object classes")
    parser.add_argument("--keep-predicates", type=int, metavar="N", help="keep the N commonest predicates")
    parser.add_argument(
        "--drop-predicate", action="append", default=[], metavar="NAME", help="leave it out; may be repeated"
    )


def read(arguments: argparse.Namespace, attach_photos: bool = True) -> GraphSet:
    options = ReadOptions(
        vocabulary=arguments.vocabulary,
        drop_unknown=arguments.drop_unknown,
        keep_classes=arguments.keep_classes,
        keep_predicates=arguments.keep_predicates,
        drop_predicates=tuple(arguments.drop_predicate),
        photos=arguments.photos,
        attach_photos=attach_photos,
        protocol=getattr(arguments, "protocol", None),
        settings=dict(setting.partition("=")[::2] for setting in arguments.format_setting),
        # The rows of feature files follow the objects as they are listed.
        merge_fresh_boxes=not getattr(arguments, "features", None),
    )
    return readers.read(arguments.source, arguments.format, options)
