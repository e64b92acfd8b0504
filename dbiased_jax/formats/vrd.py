"""Stanford's Visual Relationship Detection set."""

from pathlib import Path

import msgspec

from dbiased_jax.core.graphs import GraphSet, Vocabulary
from dbiased_jax.files import text_files, typed_json
from dbiased_jax.files.faults import Faults
from dbiased_jax.files.typed_json import Box, Index, Size
from dbiased_jax.formats import inline_boxes, names
from dbiased_jax.formats.validation import Layout, Validator

_LAYOUT = Layout(
    box="bbox of distinct object {}",
    label="category of distinct object {}",
    ends="relation {}",
    predicate="predicate of relation {}",
    first_label=0,
    first_predicate=0,
)


class _End(msgspec.Struct):
    category: Index
    bbox: Box

    def labelled_box(self) -> inline_boxes.End:
        y1, y2, x1, x2 = self.bbox
        return self.category, (x1, y1, x2, y2)


class _Relation(msgspec.Struct):
    subject: _End
    object: _End
    predicate: Index


def read(source: Path) -> GraphSet:
    paths = text_files.require(source, "annotations_*.json")
    folder = text_files.folder_of(source)
    vocabulary = Vocabulary(_names(folder / "objects.json"), _names(folder / "predicates.json"))
    graphs = []
    with Faults() as faults:
        validator = Validator(faults, _LAYOUT, vocabulary)
        for path in paths:
            split = names.split_in(path)
            size_file = folder / f"{split}_image_metadata.json"
            sizes = typed_json.load(size_file, dict[str, Size]) if size_file.exists() else {}
            # The size files and the annotations can disagree on a photo's extension.
            sizes_by_stem = {Path(name).stem: size for name, size in sizes.items()}
            for name, rows in typed_json.load_by_image(path, dict[str, list[_Relation]]).items():
                labels, boxes, relations = inline_boxes.merge(
                    (row.subject.labelled_box(), row.object.labelled_box(), row.predicate) for row in rows
                )
                size = sizes.get(name) or sizes_by_stem.get(Path(name).stem)
                graphs.append(
                    validator.graph(
                        f"{path}, image {name!r}",
                        name,
                        boxes=boxes,
                        labels=labels,
                        relations=relations,
                        size=(size.width, size.height) if size else None,
                        split=split,
                        ignore_exif=True,
                    )
                )
    return GraphSet(vocabulary, graphs)


def _names(path: Path) -> tuple[str, ...]:
    return names.table(typed_json.load(path, list[str]), str(path))
