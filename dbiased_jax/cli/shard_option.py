"""The `--shard I/N` argument of the verbs that a job array can share."""

import argparse
import re

from dbiased_jax.core.shards import Shard


def parse(text: str) -> Shard:
    """An argparse type."""
    numbers = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text)
    if not numbers or int(numbers[1]) >= int(numbers[2]):
        raise argparse.ArgumentTypeError(
            f"{text!r} is no shard. Give I/N with I from 0 to N - 1, as in 3/16."
        )
    return Shard(int(numbers[1]), int(numbers[2]))
