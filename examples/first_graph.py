"""The README's picture and triplets, from the photo alone: `python examples/first_graph.py`.

The photo shows Grace Hopper. It is a work of the US Navy, in the public domain, from Matplotlib's samples.
"""

from pathlib import Path

from dbiased_jax import Predictor

graph = Predictor()(Path(__file__).with_name("portrait.jpg"), draw="first-graph.png")
names = [each["name"] for each in graph["objects"]]
for relation in graph["relations"]:
    print(names[relation["subject"]], relation["predicate"], names[relation["object"]])
