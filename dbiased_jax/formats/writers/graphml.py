"""GraphML. All images share one graph, since networkx and most editors read only a file's first."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from typing import TextIO
from xml.etree.ElementTree import Element, SubElement, tostring
from xml.sax.saxutils import escape

from dbiased_jax.formats import line_parts
from dbiased_jax.formats.writers.base import WRITERS, Line, Writer

_TYPES = {bool: "boolean", int: "long", float: "double", str: "string"}
_OPENING = (
    "<?xml version='1.0' encoding='utf-8'?>\n<graphml xmlns=\"http://graphml.graphdrawing.org/xmlns\">\n"
)


@WRITERS.register("graphml")
class GraphML(Writer):
    suffixes = (".graphml",)
    general_suffixes = (".xml",)

    def write(self, lines: Iterable[Line], file: TextIO) -> None:
        """The file starts by declaring all attributes, so the rest waits on disk until the last line."""
        keys = {("graph", "images", "string"): "d0"}
        with (
            tempfile.TemporaryFile("w+", encoding="utf-8") as body,
            tempfile.TemporaryFile("w+", encoding="utf-8") as images,
        ):
            for position, line in enumerate(lines):
                # An image without objects has no node to tell of it.
                image = json.dumps(line_parts.attributes(line_parts.image_fields(line)), ensure_ascii=False)
                images.write((", " if position else "") + escape(image))
                for element, attributes in _elements(line, position):
                    for name, value in attributes.items():
                        key = keys.setdefault((element.tag, name, _TYPES[type(value)]), f"d{len(keys)}")
                        text = str(value).lower() if isinstance(value, bool) else str(value)
                        SubElement(element, "data", key=key).text = text
                    body.write(f"    {tostring(element, 'unicode')}\n")
            file.write(_OPENING)
            for (scope, name, kind), key in keys.items():
                declaration = Element("key", {"id": key, "for": scope, "attr.name": name, "attr.type": kind})
                file.write(f"  {tostring(declaration, 'unicode')}\n")
            for opening, waiting in (
                ('  <graph edgedefault="directed">\n    <data key="d0">[', images),
                ("]</data>\n", body),
            ):
                file.write(opening)
                waiting.seek(0)
                shutil.copyfileobj(waiting, file)
            file.write("  </graph>\n</graphml>\n")


def _elements(line: Line, position: int) -> Iterator[tuple[Element, line_parts.Attributes]]:
    origin = {"image": line["id"]} | {key: line[key] for key in ("frame", "time") if key in line}
    for index, (entry, name) in enumerate(zip(line["objects"], line_parts.names_of(line), strict=True)):
        node = Element("node", id=f"n{position}_{index}")
        yield node, line_parts.attributes(line_parts.object_attributes(entry, name), origin)
    for index, relation in enumerate(line["relations"]):
        source, target = (f"n{position}_{relation[end]}" for end in ("subject", "object"))
        # Editors write an edge's label beside it.
        fields = line_parts.attributes(
            line_parts.relation_fields(relation), origin | {"label": relation["predicate"]}
        )
        yield Element("edge", id=f"e{position}_{index}", source=source, target=target), fields
