"""Stanford's Visual Relationship Detection set."""

from pathlib import Path

import msgspec

from dbiased_jax.core.graphs import GraphSet, Vocabulary
from dbiased_jax.files import text_files, typed_json
from dbiased_jax.files.faults import Faults
from dbiased_jax.files.typed_json import Box, Index, Size
from dbiased_jax.formats import names, repeats
from dbiased_jax.formats.readers.base import FORMATS, Format, Source
from dbiased_jax.formats.validation import Layout, Validator

_LAYOUT = Layout(
    box="bbox of listed object {}",
    label="category of listed object {}",
    ends="relation {}",
    predicate="predicate of relation {}",
    first_label=0,
    first_predicate=0,
    may_repeat_boxes=True,
)


class _End(msgspec.Struct):
    category: Index
    bbox: Box

    def corners(self) -> Box:
        y1, y2, x1, x2 = self.bbox
        return x1, y1, x2, y2


class _Relation(msgspec.Struct):
    subject: _End
    object: _End
    predicate: Index


@FORMATS.register("vrd")
class Vrd(Format):
    files = ("annotations_*.json", "objects.json", "predicates.json", "*_image_metadata.json")

    def read(self, source: Source) -> GraphSet:
        paths = text_files.require(source.path, "annotations_*.json")
        folder = text_files.folder_of(source.path)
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
                    ends = [end for row in rows for end in (row.subject, row.object)]
                    size = sizes.get(name) or sizes_by_stem.get(Path(name).stem)
                    graph = validator.graph(
                        f"{path}, image {name!r}",
                        name,
                        boxes=[end.corners() for end in ends],
                        labels=[end.category for end in ends],
                        relations=repeats.fresh_ends([row.predicate for row in rows]),
                        size=(size.width, size.height) if size else None,
                        split=split,
                        ignore_exif=True,
                    )
                    graphs.append(repeats.merge(graph))
        return GraphSet(vocabulary, graphs)


def _names(path: Path) -> tuple[str, ...]:
    return names.table(typed_json.load(path, list[str]), str(path))
