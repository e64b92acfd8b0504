"""Runs the `dbiased` command from a checkout: `python launch.py --help`."""

import sys

from dbiased_jax.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
