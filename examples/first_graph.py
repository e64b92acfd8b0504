"""The README's picture and triplets: `python examples/first_graph.py`. It needs no network.

The photo is by Lav Varshney (CC0), from scikit-image's samples. The boxes are model-labelled.
"""

from pathlib import Path

from dbiased_jax import Predictor

BOXES = {
    "person": [0, 64, 335, 511],
    "coat": [0, 118, 290, 490],
    "camera": [248, 128, 330, 190],
    "sky": [0, 0, 511, 185],
    "grass": [140, 230, 511, 511],
    "tower": [408, 118, 440, 200],
}

objects = [{"label": label, "box": box} for label, box in BOXES.items()]
graph = Predictor()(Path(__file__).with_name("photographer.jpg"), objects, draw="first-graph.png")
names = [each["label"] for each in graph["objects"]]
for relation in graph["relations"]:
    print(
        f"{relation['score']:.2f}",
        names[relation["subject"]],
        relation["predicate"],
        names[relation["object"]],
    )
