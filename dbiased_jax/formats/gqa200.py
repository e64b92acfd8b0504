"""GQA-200, the 200-class selection published with SHA-GCL, stored as parallel lists."""

from pathlib import Path

import msgspec
import numpy as np

from dbiased_jax.core.boxes import clip
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import GraphSet, Vocabulary
from dbiased_jax.files import typed_json
from dbiased_jax.files.faults import Faults
from dbiased_jax.files.typed_json import Box, Index, Size, Triple
from dbiased_jax.formats import names
from dbiased_jax.formats.validation import Layout, Validator

SKIPPED_TEST_RECORD = 5579
"""The authors' loader leaves it out, so published figures do too. All its boxes are zero."""

_LAYOUT = Layout(
    box="gt_boxes_all[{}]",
    label="gt_classes_all[{}]",
    ends="relationships_all[{}]",
    predicate="relationships_all[{}][2]",
    size="img_info_all",
)


class NameLists(msgspec.Struct):
    """How code derived from Scene-Graph-Benchmark stores names: indexed by id, with background first."""

    ind_to_classes: list[str]
    ind_to_predicates: list[str]

    def vocabulary(self, path: Path) -> Vocabulary:
        return Vocabulary(
            names.table(self.ind_to_classes[1:], f"{path}, ind_to_classes"),
            names.table(self.ind_to_predicates[1:], f"{path}, ind_to_predicates"),
        )


class _Content(msgspec.Struct):
    filenames_all: list[str]
    img_info_all: list[Size]
    gt_boxes_all: list[list[Box]]
    gt_classes_all: list[list[Index]]
    relationships_all: list[list[Triple]]


def read(paths: list[Path]) -> GraphSet:
    names_file = paths[0].with_name("GQA_200_ID_Info.json")
    vocabulary = typed_json.load(names_file, NameLists).vocabulary(names_file)
    graphs, clipped = [], 0
    with Faults() as faults:
        validator = Validator(faults, _LAYOUT, vocabulary)
        for path in paths:
            split = names.split_in(path)
            lists = msgspec.structs.asdict(typed_json.load(path, _Content))
            lengths = {field: len(values) for field, values in lists.items()}
            if len(set(lengths.values())) > 1:
                raise InputError(f"{path}: these lists must be equally long: {lengths}.")
            for position, (name, size, boxes, labels, relations) in enumerate(
                zip(*lists.values(), strict=True)
            ):
                corners = np.array(boxes).reshape(-1, 4)
                if (split, position) == ("test", SKIPPED_TEST_RECORD) and not corners.any():
                    continue
                # A published box ends above its image. Clipping, as in the authors' loader, sets it right.
                inverted = (corners[:, 2:] < corners[:, :2]).any(axis=1) & np.isfinite(corners).all(axis=1)
                if inverted.any():
                    corners[inverted] = clip(corners[inverted], size.width, size.height)
                    clipped += int(inverted.sum())
                graphs.append(
                    validator.graph(
                        f"{path}, record {position} (image {name!r})",
                        name,
                        boxes=corners,
                        labels=labels,
                        relations=relations,
                        size=(size.width, size.height),
                        split=split,
                        ignore_exif=True,
                    )
                )
    return GraphSet(vocabulary, graphs, clipped_boxes=clipped)
