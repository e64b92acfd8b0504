"""`python -m benchmarks [TABLE] [--json FILE]`. Run it on an idle machine."""

import argparse
import importlib
import json
import sys
import tempfile
from pathlib import Path

from tabulate import tabulate

from dbiased_jax.files.output import open_output
from dbiased_jax.runtime import process_settings

TABLES = {
    "kernels": "the step, inference and scoring against the reference; needs no TensorFlow (the default)",
    "commands": "whole commands, cold and warm, at a usual size and at ten times that",
    "feeding": "the input pipeline, and real training against the bare step",
    "scale": "time and memory at the size of the largest real data sets",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    listing = "; ".join(f"{name}: {summary}" for name, summary in TABLES.items())
    parser.add_argument("table", nargs="?", choices=TABLES, default="kernels", help=listing)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the rows, replacing the file")
    arguments = parser.parse_args()
    process_settings.tune()
    with tempfile.TemporaryDirectory() as scratch:
        rows = []
        for row in importlib.import_module(f"benchmarks.{arguments.table}").measure(Path(scratch)):
            print(row, file=sys.stderr)  # A table takes minutes, and may be cut short.
            rows.append(row)
    print(tabulate(rows, headers="keys", tablefmt="github", floatfmt=".4g", intfmt=","))
    if arguments.json:
        with open_output(arguments.json, overwrite=True) as file:
            json.dump(rows, file, indent=1)


if __name__ == "__main__":
    main()
