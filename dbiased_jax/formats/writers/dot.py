"""Graphviz's DOT. Each image is a cluster of one graph, since a picture shows only one graph of a file."""

import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING, TextIO

from dbiased_jax.files.text_files import spell_out
from dbiased_jax.formats import line_parts
from dbiased_jax.formats.writers.base import WRITERS, Line, Writer

if TYPE_CHECKING:
    import graphviz

_LINE_LENGTH = 80
_LONGEST_TEXT = 2000
"""In characters. Graphviz 2 reads no string of more than 16 KiB."""


@WRITERS.register("dot")
class Dot(Writer):
    suffixes = (".dot", ".gv")

    def write(self, lines: Iterable[Line], file: TextIO) -> None:
        import graphviz  # Every writer is imported for `--help`.

        font = {"fontname": "Helvetica"}
        *opening, closing = graphviz.Digraph(
            "scene_graphs",
            graph_attr={"rankdir": "LR", "color": "gray", **font},
            node_attr={"shape": "box", "style": "rounded", **font},
            edge_attr=font,
        )
        file.writelines(opening)
        for position, line in enumerate(lines):
            holder = graphviz.Digraph()
            with holder.subgraph(name=f"cluster_{position}") as cluster:
                _fill(cluster, line, f"n{position}_")
            file.writelines(holder.body)
        file.write(closing)


def _fill(cluster: "graphviz.Digraph", line: Line, prefix: str) -> None:
    # Nodes are not known by their names, in which DOT would take a colon for a port.
    image = line_parts.attributes(line_parts.image_fields(line))
    cluster.attr(label=_label(line_parts.title(line)), **_data(image))
    for index, (entry, name) in enumerate(zip(line["objects"], line_parts.names_of(line), strict=True)):
        cluster.node(f"{prefix}{index}", _label(name), **_data(line_parts.object_attributes(entry, name)))
    for relation in line["relations"]:
        ends = (f"{prefix}{relation[end]}" for end in ("subject", "object"))
        fields = line_parts.attributes(line_parts.relation_fields(relation))
        cluster.edge(*ends, _label(relation["predicate"]), **_data(fields))
    if not line["objects"]:  # Graphviz draws no empty cluster.
        cluster.node(f"{prefix}none", "No objects", shape="plaintext")


def _label(text: str) -> str:
    import graphviz

    # Graphviz reads HTML's entities in any label, and cannot lay out a very wide one.
    rows = textwrap.wrap(_cut(spell_out(text)), _LINE_LENGTH)
    return graphviz.nohtml(r"\n".join(graphviz.escape(row.replace("&", "&amp;")) for row in rows))


def _data(attributes: line_parts.Attributes) -> dict[str, str]:
    """The prefix keeps Graphviz from obeying a field such as `width`, `image` or `URL`."""
    import graphviz

    return {
        graphviz.escape(_cut(f"data_{key}")): graphviz.escape(_cut(str(value)))
        for key, value in attributes.items()
    }


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"
