"""Graph lines, as an output form."""

from collections.abc import Iterable
from typing import TextIO

from dbiased_jax.formats import graph_lines
from dbiased_jax.formats.writers.base import WRITERS, Line, Writer


@WRITERS.register("graphs")
class GraphLines(Writer):
    suffixes = (".jsonl", ".ndjson")
    general_suffixes = (".json",)

    def write(self, lines: Iterable[Line], file: TextIO) -> None:
        graph_lines.write_records(lines, file)
