"""The same three small scenes, written by hand in every format."""

import json

import h5py
import numpy as np
from PIL import Image

CLASSES = ["café table", "horse", "person", "帽子"]
PREDICATES = ["on", "ride", "wear"]

# Boxes and (subject, predicate, object) rows of a 512 × 256 training image, a test image and an empty one.
RIDER = (
    [("person", [40, 12, 220, 200]), ("horse", [10, 150, 500, 250]), ("帽子", [100, 12, 160, 40])],
    [(0, "ride", 1), (0, "wear", 2), (0, "on", 1)],
)
HAT = ([("帽子", [64, 32, 128, 64]), ("café table", [32, 64, 256, 192])], [(0, "on", 1)])
EMPTY = ([], [])


def content(graph, vocabulary):
    """A graph in the form of RIDER."""
    labels = [vocabulary.objects[label - 1] for label in graph.labels]
    return (
        list(zip(labels, graph.boxes.tolist(), strict=True)),
        [(s, vocabulary.predicates[p - 1], o) for s, o, p in graph.relations.tolist()],
    )


def contents(graph_set):
    return {
        graph.id: (graph.split, graph.size, content(graph, graph_set.vocabulary))
        for graph in graph_set.graphs
    }


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, ensure_ascii=False), encoding="utf-8")
    return path


def edit_json(path, change):
    value = json.loads(path.read_text(encoding="utf-8"))
    change(value)
    write_json(path, value)


def write_lines(path, records):
    path.write_text(
        "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records), encoding="utf-8"
    )
    return path


def write_photo(path, size=(512, 256), orientation=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.new("L", size).save(path, exif=exif)


def line(image_id, scene=HAT, **fields):
    objects, relations = scene
    return {
        "id": image_id,
        "objects": [{"label": label, "box": list(box)} for label, box in objects],
        "relations": [{"subject": s, "predicate": p, "object": o} for s, p, o in relations],
        **fields,
    }


def graphs(folder):
    scenes = [("a", RIDER, "train"), ("b", HAT, "test"), ("c", EMPTY, "test")]
    records = [line(id_, scene, split=split, width=512, height=256) for id_, scene, split in scenes]
    return write_lines(folder / "graphs.jsonl", records)


def vrd(folder):
    person = {"category": 2, "bbox": [12, 200, 40, 220]}
    horse = {"category": 1, "bbox": [150, 250, 10, 500]}
    rider = [
        {"subject": person, "object": horse, "predicate": 1},
        {"subject": person, "object": {"category": 3, "bbox": [12, 40, 100, 160]}, "predicate": 2},
        {"subject": person, "object": horse, "predicate": 0},
    ]
    hat = {
        "subject": {"category": 3, "bbox": [32, 64, 64, 128]},
        "object": {"category": 0, "bbox": [64, 192, 32, 256]},
        "predicate": 0,
    }
    size = {"width": 512, "height": 256}
    write_json(folder / "annotations_train.json", {"a.jpg": rider})
    write_json(folder / "annotations_test.json", {"b.jpg": [hat], "c.png": []})
    write_json(folder / "train_image_metadata.json", {"a.jpg": size})
    write_json(folder / "test_image_metadata.json", {"b.gif": size, "c.png": size})
    write_json(folder / "objects.json", CLASSES)
    write_json(folder / "predicates.json", PREDICATES)
    return folder


VG_ARRAYS = {
    "split": [0, 2, 2],
    "img_to_first_box": [0, 3, -1],
    "img_to_last_box": [2, 4, -1],
    "img_to_first_rel": [0, 3, -1],
    "img_to_last_rel": [2, 3, -1],
    "boxes_1024": [
        [260, 212, 360, 376],
        [510, 400, 980, 200],
        [260, 52, 120, 56],
        [192, 96, 128, 64],
        [288, 256, 448, 256],
    ],
    "labels": [[3], [2], [4], [4], [1]],
    "relationships": [[0, 1], [0, 2], [0, 1], [3, 4]],
    "predicates": [[2], [3], [1], [1]],
}


def vg150(folder, image_ids=(1591, 1592, 1593, 1594), **arrays):
    with h5py.File(folder / "VG-SGG.h5", "w") as file:
        for key, values in (VG_ARRAYS | arrays).items():
            if values is not None:
                file[key] = np.asarray(values)
    dictionary = {
        "label_to_idx": {"帽子": 4, "horse": 2, "café table": 1, "person": 3},
        "predicate_to_idx": {"wear": 3, "on": 1, "ride": 2},
    }
    write_json(folder / "VG-SGG-dicts.json", dictionary)
    if image_ids:
        write_json(
            folder / "image_data.json", [{"image_id": i, "width": 512, "height": 256} for i in image_ids]
        )
    return folder


def _boxes(scene):
    return [box for _, box in scene[0]]


def open_images_json(folder):
    def record(name, scene, labels, relations):
        return {
            "img_fn": name,
            "img_size": [512, 256],
            "bbox": _boxes(scene),
            "det_labels": labels,
            "rel": relations,
        }

    annotations = folder / "annotations"
    write_json(annotations / "categories_dict.json", {"obj": CLASSES, "rel": PREDICATES})
    write_json(
        annotations / "vrd-train-anno.json",
        [record("a", RIDER, [2, 1, 3], [[0, 1, 1], [0, 2, 2], [0, 1, 0]])],
    )
    write_json(
        annotations / "vrd-test-anno.json",
        [record("b", HAT, [3, 0], [[0, 1, 0]]), record("c", EMPTY, [], [])],
    )
    return folder


CSV_HEADER = (
    "ImageID,LabelName1,LabelName2,XMin1,XMax1,YMin1,YMax1,XMin2,XMax2,YMin2,YMax2,RelationshipLabel\n"
)
CSV_NAMES = "/m/0p,person\n/m/0h,horse\n/m/0c_1,帽子\n/m/0t,café table\n/m/0u,unused\n"
CSV_TRAIN = CSV_HEADER + (
    "a,/m/0p,/m/0h,0.078125,0.4296875,0.046875,0.78125,0.01953125,0.9765625,0.5859375,0.9765625,ride\n"
    "a,/m/0h,/m/0wooden,0.01953125,0.9765625,0.5859375,0.9765625,0.01953125,0.9765625,0.5859375,0.9765625,is\n"
    "a,/m/0p,/m/0c_1,0.078125,0.4296875,0.046875,0.78125,0.1953125,0.3125,0.046875,0.15625,wear\n"
    "a,/m/0p,/m/0h,0.078125,0.4296875,0.046875,0.78125,0.01953125,0.9765625,0.5859375,0.9765625,on\n"
)


def open_images_csv(folder):
    tables = {
        "oidv6-train-annotations-vrd.csv": CSV_TRAIN,
        "oidv6-test-annotations-vrd.csv": CSV_HEADER
        + "b,/m/0c_1,/m/0t,0.125,0.25,0.125,0.25,0.0625,0.5,0.25,0.75,on\n",
        "class-descriptions-boxable.csv": CSV_NAMES,
    }
    for name, text in tables.items():
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def _coco_files():
    def image(id_, name):
        return {"id": id_, "file_name": name, "width": 512, "height": 256}

    def annotation(id_, image_id, category_id, bbox):
        return {"id": id_, "image_id": image_id, "category_id": category_id, "bbox": bbox}

    # Ids have gaps, start at 0 with a real class, and are not in file order.
    categories = [{"id": id_, "name": name} for id_, name in zip((0, 3, 4, 9), CLASSES, strict=True)][::-1]
    train = [
        annotation(30, 1, 4, [40, 12, 180, 188]),
        annotation(10, 1, 3, [10, 150, 490, 100]),
        annotation(20, 1, 9, [100, 12, 60, 28]),
    ]
    test = [annotation(2, 2, 9, [64, 32, 64, 32]), annotation(1, 2, 0, [32, 64, 224, 128])]
    return {
        "train": {"images": [image(1, "a.jpg")], "annotations": train, "categories": categories},
        "test": {
            "images": [image(2, "b.jpg"), image(3, "c.jpg")],
            "annotations": test,
            "categories": categories,
        },
    }


def coco_rel_annotations(folder):
    rows = {"train": [(1, 30, 10, 2), (1, 30, 20, 5), (1, 30, 10, 0)], "test": [(2, 2, 1, 0)]}
    for split, value in _coco_files().items():
        value["rel_categories"] = [
            {"id": id_, "name": name} for id_, name in zip((0, 2, 5), PREDICATES, strict=True)
        ]
        fields = ("image_id", "subject_id", "object_id", "predicate_id")
        value["rel_annotations"] = [dict(zip(fields, row, strict=True)) for row in rows[split]]
        write_json(folder / split / "_annotations.coco.json", value)
    return folder


def coco_rel_json(folder):
    for split, value in _coco_files().items():
        write_json(folder / f"{split}.json", value)
    relations = {"train": {"1": [[0, 1, 2], [0, 2, 3], [0, 1, 1]]}, "test": {"2": [[0, 1, 1]]}}
    write_json(folder / "rel.json", {**relations, "rel_categories": ["__background__", *PREDICATES]})
    return folder


def psg(folder):
    def record(id_, scene, labels, relations):
        annotations = [
            {"bbox": box, "category_id": label} for box, label in zip(_boxes(scene), labels, strict=True)
        ]
        fields = {"image_id": id_, "file_name": f"train2017/{id_}.jpg", "width": 512, "height": 256}
        return {**fields, "annotations": annotations, "relations": relations}

    data = [
        record("1", RIDER, [2, 1, 3], [[0, 1, 1], [0, 2, 2], [0, 1, 0]]),
        record("2", HAT, [3, 0], [[0, 1, 0]]),
        record("3", EMPTY, [], []),
    ]
    classes = {"thing_classes": CLASSES[:3], "stuff_classes": CLASSES[3:], "predicate_classes": PREDICATES}
    write_json(folder / "psg.json", {"data": data, "test_image_ids": ["2", 3], **classes})
    return folder


def gqa(folder):
    def entry(name, x, y, w, h, relations):
        return {"name": name, "x": x, "y": y, "w": w, "h": h, "attributes": [], "relations": relations}

    edges = [{"name": "ride", "object": "5"}, {"name": "wear", "object": "6"}, {"name": "on", "object": "5"}]
    rider = {
        "4": entry("person", 40, 12, 180, 188, edges),
        "5": entry("horse", 10, 150, 490, 100, []),
        "6": entry("帽子", 100, 12, 60, 28, []),
    }
    hat = {
        "1": entry("帽子", 64, 32, 64, 32, {"99": {"name": "on", "object": "2"}}),
        "2": entry("café table", 32, 64, 224, 128, {}),
    }
    size = {"width": 512, "height": 256}
    write_json(folder / "train_sceneGraphs.json", {"1": {**size, "objects": rider}})
    write_json(folder / "val_sceneGraphs.json", {"2": {**size, "objects": hat}, "3": {**size, "objects": {}}})
    return folder


NAME_LISTS = {
    "ind_to_classes": ["__background__", *CLASSES],
    "ind_to_predicates": ["__background__", *PREDICATES],
}


def gqa200(folder):
    def lists(names, scenes, labels, relations):
        return {
            "filenames_all": names,
            "img_info_all": [{"width": 512, "height": 256}] * len(names),
            "gt_boxes_all": list(map(_boxes, scenes)),
            "gt_classes_all": labels,
            "relationships_all": relations,
        }

    write_json(folder / "GQA_200_ID_Info.json", NAME_LISTS)
    write_json(
        folder / "GQA_200_Train.json",
        lists(["1.jpg"], [RIDER], [[3, 2, 4]], [[[0, 1, 2], [0, 2, 3], [0, 1, 1]]]),
    )
    write_json(
        folder / "GQA_200_Test.json", lists(["2.jpg", "3.jpg"], [HAT, EMPTY], [[4, 1], []], [[[0, 1, 1]], []])
    )
    return folder


def custom_prediction(folder):
    prediction = {
        "bbox": [[100, 50, 500, 250], [0, 0, 250, 125]],
        "bbox_labels": [3, 2],
        "bbox_scores": [0.75, 0.5],
        "rel_pairs": [[0, 1], [1, 0]],
        "rel_labels": [2, 1],
        "rel_scores": [0.5, 0.25],
        "rel_all_scores": [[0.125, 0.25, 0.5, 0.125], [0.625, 0.25, 0.0625, 0.0625]],
    }
    write_json(folder / "custom_data_info.json", {**NAME_LISTS, "idx_to_files": ["/elsewhere/custom/a.jpg"]})
    write_json(folder / "custom_prediction.json", {"0": prediction})
    return folder


def region(id_, label, box, size=(512, 256), **value):
    x, y, right, bottom = np.divide(box, size * 2) * 100
    place = {"x": x, "y": y, "width": right - x, "height": bottom - y, "rotation": 0}
    return {
        "id": id_,
        "type": "rectanglelabels",
        "from_name": "label",
        "to_name": "image",
        "original_width": size[0],
        "original_height": size[1],
        "value": {**place, "rectanglelabels": [label], **value},
    }


def link(from_id, to_id, *labels, direction="right"):
    return {"type": "relation", "from_id": from_id, "to_id": to_id, "direction": direction, "labels": labels}


def task(address, results, **fields):
    return {"data": {"image": address}, "annotations": [{"result": results}], **fields}


def label_studio(folder):
    def regions(scene):
        return [region(id_, *entry) for id_, entry in zip("pqr", scene[0], strict=False)]

    rider = [link("p", "q", "ride"), link("p", "r", "wear"), link("q", "p", "on", direction="left")]
    tasks = [
        task("/data/upload/3/1f2e3d4c-a.jpg", regions(RIDER) + rider, id=1, predictions=[4]),
        task("/data/local-files/?d=b.jpg", [*regions(HAT), link("p", "q", "on")], id=2),
        task("c.jpg", [], id=3, meta={"dbiased": {"width": 512, "height": 256}}),
    ]
    return write_json(folder / "project-3-at-2025-01-31.json", tasks)


def sgdet_annotate(folder):
    def record(name, boxes, labels, pairs, predicates):
        arrays = {"boxes_1024": boxes, "labels": labels, "relationships": pairs, "predicates": predicates}
        return {"image-name": name, "width": 512, "height": 256, **arrays}

    output, boxes = folder / "output", VG_ARRAYS["boxes_1024"]
    rider = record("C:\\pics\\a.jpg", boxes[:3], [1, 2, 4], [[0, 1], [0, 2], [0, 1]], [2, 1, 3])
    write_json(output / "a.json", rider)
    write_json(output / "b.json", record("/home/ann/b.jpg", boxes[3:], [4, 3], [[0, 1]], [3]))
    write_json(output / "c.json", record("c.jpg", [], [], [], []))
    write_json(output / "labels.json", {"person": 1, "horse": 2, "café table": 3, "帽子": 4})
    write_json(output / "relationships.json", {"wear": 1, "ride": 2, "on": 3})
    return output


def genome_object(id_, name, box, **fields):
    x, y, right, bottom = box
    naming = {"names": name} if isinstance(name, list) else {"name": name}
    return {"object_id": id_, **naming, "x": x, "y": y, "w": right - x, "h": bottom - y, **fields}


def _genome_sizes(folder):
    write_json(folder / "image_data.json", [{"image_id": i, "width": 512, "height": 256} for i in (3, 1, 2)])


def genome_relationships(folder):
    person, horse, hat, other_hat, table = (
        genome_object(id_, name if id_ % 2 else [name.title()], box)
        for id_, (name, box) in enumerate(RIDER[0] + HAT[0])
    )
    rows = {1: [(person, "Rides", horse), (person, "wear.", hat), (person, "ON", horse)]}
    rows |= {2: [(other_hat, "on", table)], 3: []}
    records = [
        {
            "image_id": id_,
            "relationships": [{"subject": s, "predicate": p, "object": o} for s, p, o in listed],
        }
        for id_, listed in rows.items()
    ]
    write_json(folder / "relationships.json", records)
    write_json(folder / "objects.json", [{"image_id": 1, "objects": [person | {"merged_object_ids": [9]}]}])
    (folder / "relationship_alias.txt").write_text("ride,rides\n")
    _genome_sizes(folder)
    return folder


def genome_scene_graphs(folder):
    records = [
        {
            "image_id": image_id,
            "objects": [genome_object(id_, [name], box) for id_, (name, box) in enumerate(objects)],
            "relationships": [{"subject_id": s, "predicate": p, "object_id": o} for s, p, o in relations],
        }
        for image_id, (objects, relations) in enumerate((RIDER, HAT, EMPTY), 1)
    ]
    write_json(folder / "scene_graphs.json", records)
    _genome_sizes(folder)
    return folder


FORMAT_OF = {
    graphs: "graphs",
    vrd: "vrd",
    vg150: "vg150",
    open_images_json: "open-images",
    open_images_csv: "open-images",
    coco_rel_annotations: "coco",
    coco_rel_json: "coco",
    psg: "psg",
    gqa: "gqa",
    gqa200: "gqa",
    custom_prediction: "custom-prediction",
    label_studio: "label-studio",
    sgdet_annotate: "sgdet-annotate",
    genome_relationships: "visual-genome",
    genome_scene_graphs: "visual-genome",
}
