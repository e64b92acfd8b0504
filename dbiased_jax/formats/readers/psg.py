"""The boxes and relations of the Panoptic Scene Graph set. Its masks are not read."""

import msgspec

from dbiased_jax.core.graphs import GraphSet, Vocabulary
from dbiased_jax.files import text_files, typed_json
from dbiased_jax.files.faults import Faults
from dbiased_jax.files.typed_json import Box, Id, Index, Triple
from dbiased_jax.formats import completion, names
from dbiased_jax.formats.readers.base import FORMATS, Format, Source
from dbiased_jax.formats.validation import Layout, Validator

VALIDATION_IMAGES = 1000

_LAYOUT = Layout(
    box="annotations[{}].bbox",
    label="annotations[{}].category_id",
    ends="relations[{}]",
    predicate="relations[{}][2]",
    first_label=0,
    first_predicate=0,
)


class _Annotation(msgspec.Struct, gc=False):
    bbox: Box
    category_id: Index


class _Image(msgspec.Struct):
    image_id: Id
    file_name: str
    width: Index
    height: Index
    annotations: list[_Annotation]
    relations: list[Triple]


class _Content(msgspec.Struct):
    data: list[_Image]
    test_image_ids: list[Id]
    thing_classes: list[str]
    stuff_classes: list[str]
    predicate_classes: list[str]


@FORMATS.register("psg")
class Psg(Format):
    files = ("psg.json",)

    def read(self, source: Source) -> GraphSet:
        (path,) = text_files.require(source.path, *self.files)
        content = typed_json.load(path, _Content)
        vocabulary = Vocabulary(
            names.table(
                content.thing_classes + content.stuff_classes, f"{path}, thing_classes and stuff_classes"
            ),
            names.table(content.predicate_classes, f"{path}, predicate_classes"),
        )
        test_ids = set(map(str, content.test_image_ids))
        with Faults() as faults:
            validator = Validator(faults, _LAYOUT, vocabulary)
            graphs = [
                validator.graph(
                    f"{path}, data[{position}] (image {image.image_id})",
                    str(image.image_id),
                    boxes=[entry.bbox for entry in image.annotations],
                    labels=[entry.category_id for entry in image.annotations],
                    relations=image.relations,
                    size=(image.width, image.height),
                    split="test" if str(image.image_id) in test_ids else "train",
                    photo=image.file_name,
                    ignore_exif=True,
                )
                for position, image in enumerate(content.data)
            ]
        caveats = []
        if absent := test_ids - {graph.id for graph in graphs}:
            caveats.append(
                f"{len(absent):,} of the {len(test_ids):,} listed test images are absent from the file."
            )
        graphs = completion.first_as_validation(graphs, VALIDATION_IMAGES)
        return GraphSet(vocabulary, graphs, caveats=tuple(caveats))
