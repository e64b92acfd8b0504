"""The paper's settings on VG150: `dbiased train --config vg150:vctree,sgdet`.

docs/paper.md gives the variants for each row of the paper's tables. None has been trained to the end here.
"""

import json

from ml_collections import ConfigDict

from dbiased_jax.config.paper import PAPER_VARIANTS
from dbiased_jax.config.values import paper_config
from dbiased_jax.config.variants import vary

# fmt: off
# The training counts that CogTree published. The paper takes its weights from there.
COUNTS = {
    "on": 109355, "has": 67144, "wearing": 47326, "of": 31347, "in": 21748, "near": 15300, "with": 11059,
    "holding": 10764, "behind": 10011, "above": 6712, "sitting on": 5086, "wears": 4810, "riding": 4260,
    "under": 3757, "in front of": 3167, "standing on": 2273, "at": 1829, "carrying": 1603,
    "attached to": 1413, "walking on": 1225, "for": 809, "over": 793, "laying on": 752, "looking at": 676,
    "hanging from": 663, "belonging to": 644, "parked on": 601, "eating": 565, "using": 551, "and": 504,
    "covering": 460, "part of": 429, "covered in": 397, "between": 394, "along": 379, "lying on": 364,
    "watching": 352, "on back of": 333, "to": 299, "walking in": 270, "mounted on": 234, "against": 208,
    "across": 171, "from": 163, "growing on": 157, "painted on": 151, "made of": 114, "playing": 71,
    "says": 44, "flying in": 4,
}
# BGNN's tail: the predicates with under 500 samples by its count.
TAIL = (
    "across", "against", "along", "between", "covered in", "covering", "eating", "flying in", "from",
    "growing on", "laying on", "lying on", "made of", "mounted on", "on back of", "painted on", "part of",
    "playing", "says", "to", "using", "walking in",
)
# CogTree's published hierarchy: each concept, with the predicates that a biased model mistakes for it.
CONCEPTS = {
    "on": [
        "above", "across", "and", "attached to", "belonging to", "covering", "eating", "from", "growing on",
        "hanging from", "in", "laying on", "looking at", "lying on", "mounted on", "of", "on back of",
        "over", "painted on", "parked on", "part of", "riding", "sitting on", "standing on", "to",
        "walking in", "walking on",
    ],
    "near": [
        "against", "along", "at", "behind", "between", "in front of", "playing", "under",
    ],
    "has": [
        "covered in", "flying in", "for", "made of", "says", "with",
    ],
    "wearing": ["wears"],
    "holding": ["carrying", "using", "watching"],
}
# fmt: on


def get_config(variants: str = "") -> ConfigDict:
    config = paper_config()
    config.data.path = "data/vg150"
    config.loss.counts = tuple(COUNTS.items())
    config.loss.tail = TAIL
    config.train.monitor = "R@100"
    tree = [[concept, members if len(members) > 1 else members[0]] for concept, members in CONCEPTS.items()]
    cogtree = {**PAPER_VARIANTS["cogtree"], "loss.cogtree": json.dumps(tree)}
    return vary(config, variants, {**PAPER_VARIANTS, "cogtree": cogtree})
