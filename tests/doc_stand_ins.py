"""Small stand-ins for the files that the docs take a reader to have."""

import dataclasses
import json
import shutil
from pathlib import Path

from PIL import Image

from dbiased_jax.config.sweeps import Sweep
from dbiased_jax.datasets.generated import VOCABULARY, GeneratedScenes
from dbiased_jax.formats import graph_lines
from dbiased_jax.formats.sweep_layout import Layout
from tests.builders import read_lines, write_lines
from tests.detectors.painted import paint
from tests.reports.made_runs import run_of, save

# All photos have one size, so that DETR is compiled once.
SIZE = (160, 120)
IMAGES = 10


def _graph_lines(path):
    graphs = [
        dataclasses.replace(graph, id=f"{graph.id}.jpg", boxes=graph.boxes / 4, size=SIZE)
        for graph in GeneratedScenes(IMAGES).graph_set.graphs
    ]
    with path.open("w", encoding="utf-8") as file:
        graph_lines.write(graphs, VOCABULARY, file)


def _boxes(path):
    _graph_lines(path)
    write_lines(path, [line | {"relations": []} for line in read_lines(path)])


def _names(path):
    path.write_text(
        '{"objects": ["person", "shirt", "hat"], "predicates": ["wearing", "near"]}', encoding="utf-8"
    )


def _yolo(path):
    path.mkdir()
    (path / "scene-0.txt").write_text("0 0.5 0.35 0.2 0.5 0.9\n1 0.5 0.6 0.6 0.6 0.8\n")
    (path.parent / "data.yaml").write_text("names: [person, horse]")


def _coco_results(path):
    boxes = [[250, 40, 120, 260], [130, 150, 390, 300]]
    results = [
        {"image_id": 1, "category_id": row, "bbox": box, "score": 0.9} for row, box in enumerate(boxes)
    ]
    path.write_text(json.dumps(results))
    categories = [{"id": 0, "name": "person"}, {"id": 1, "name": "horse"}]
    path.with_name("instances.json").write_text(json.dumps({"categories": categories}))


def _shop(path):
    """Photos whose labels are true to them, for a detector to learn from."""
    paint(path.parent)
    shutil.copytree(path.parent / "photos", path.parent / "new")


def _sweep(path):
    """Made-up results for one table of the real layout."""
    [table] = (table for table in Sweep.load("vrd_tables").layout.tables if "Ablations" in table.title)
    path.mkdir()
    Layout((table,)).write(path)
    for hits, row in enumerate(table.rows, start=3):
        for seed in row.seeds:
            row.run_folder(path, seed).mkdir(parents=True)
            save(run_of(seed, hits + seed), row.run_folder(path, seed))


def _results(path):
    path.mkdir()
    save(run_of(hits=4, loss__method="single") if path.name == "plain" else run_of(), path)


class StandIns:
    def __init__(self, request, folder, dbiased):
        """`dbiased` runs a command line in a folder."""
        self._request, self._folder, self._dbiased = request, folder, dbiased
        self._makers = {
            "labels.jsonl predictions.jsonl": _graph_lines,
            "boxes.jsonl detections.jsonl": _boxes,
            "yolo/labels": _yolo,
            "results.json": _coco_results,
            "photo.jpg": self._photo,
            "photos new-photos holiday": self._photos,
            "shop/labels.jsonl shop/photos": _shop,
            "names.json": _names,
            "data/mine": self._prepared,
            "data/more": self._second_set,
            "runs/mine runs/first": self._run,
            "runs/plain runs/dbiased": _results,
            "runs/vrd_tables": _sweep,
        }

    def provide(self, name):
        """In the current folder, unless an earlier command has made it. Unknown names are left missing."""
        for names, make in self._makers.items():
            if name in names.split() and not Path(name).exists():
                Path(name).parent.mkdir(exist_ok=True)
                make(Path(name))

    def _photo(self, path):
        self._request.getfixturevalue("detr")
        self._request.getfixturevalue("published_owl")
        with Image.open(
            self._request.getfixturevalue("shared") / "data/everyday/vrd-tune/6824201485_dd143cffe2_b.jpg"
        ) as photo:
            photo.resize(SIZE).save(path)

    def _photos(self, path):
        path.mkdir()
        for number in range(IMAGES if path.name == "photos" else 1):
            self._photo(path / f"scene-{number}.jpg")

    def _prepared(self, path):
        self._dbiased("prepare labels.jsonl --out data/mine", Path())

    def _second_set(self, path):
        self._request.getfixturevalue("published_owl")
        self._dbiased("prepare labels.jsonl --keep-predicates 3 --out data/more", Path())

    def _run(self, path):
        if not (self._folder / "runs/mine").exists():
            self._dbiased("train --data data/mine --workdir runs/mine", self._folder)
        path.symlink_to(self._folder / "runs/mine")
