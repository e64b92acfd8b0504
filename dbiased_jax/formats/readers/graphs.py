"""A file of graph lines, as a source."""

from dbiased_jax.core.graphs import GraphSet
from dbiased_jax.formats import graph_lines
from dbiased_jax.formats.readers.base import FORMATS, Format, Source


@FORMATS.register("graphs")
class GraphLines(Format):
    is_general = True

    def read(self, source: Source) -> GraphSet:
        return graph_lines.read(source.path, source.vocabulary)
