"""GraphML. All images share one graph, since networkx and most editors read only a file's first."""

import io
import json
from collections.abc import Iterable
from typing import TextIO

from dbiased_jax.formats import line_parts
from dbiased_jax.formats.writers.base import WRITERS, Line, Writer


@WRITERS.register("graphml")
class GraphML(Writer):
    suffixes = (".graphml",)
    general_suffixes = (".xml",)

    def write(self, lines: Iterable[Line], file: TextIO) -> None:
        """Nothing is written before the last line, as the file starts by declaring all attributes."""
        import networkx  # Every writer is imported for `--help`.

        graph, images = networkx.MultiDiGraph(), []
        for position, line in enumerate(lines):
            images.append(line_parts.attributes(line_parts.image_fields(line)))
            origin = {"image": line["id"]} | {key: line[key] for key in ("frame", "time") if key in line}
            nodes = [f"n{position}_{index}" for index in range(len(line["objects"]))]
            graph.add_nodes_from(
                (node, line_parts.attributes(line_parts.object_attributes(entry, name), origin))
                for node, entry, name in zip(nodes, line["objects"], line_parts.names_of(line), strict=True)
            )
            for index, relation in enumerate(line["relations"]):
                # Editors write an edge's label beside it.
                added = origin | {"label": relation["predicate"]}
                fields = line_parts.attributes(line_parts.relation_fields(relation), added)
                ends = nodes[relation["subject"]], nodes[relation["object"]]
                graph.add_edges_from([(*ends, f"e{position}_{index}", fields)])
        # An image without objects has no node to tell of it.
        graph.graph["images"] = json.dumps(images, ensure_ascii=False)
        document = io.BytesIO()
        networkx.write_graphml_xml(graph, document)
        file.write(document.getvalue().decode())
