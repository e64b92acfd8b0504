"""What becomes of each predicate in a mirrored image."""

import re

import numpy as np
from jaxtyping import Int

from dbiased_jax.core.errors import InputError
from dbiased_jax.runs.run import Run

# Words whose meaning a mirror changes, in the languages that annotators use most.
_SIDES = re.compile(
    r"(?<![a-z])((left|right)(of|most|wards?|hand|side)?|(north|south)?(east|west)|\w*clockwise"
    r"|link(s|en)|recht(s|en)|gauche|droite|izquierda|derecha|esquerda|direita|sinistra|destra)(?![a-z])"
    r"|слева|справа|[左右]|왼쪽|오른쪽"
)


def mirrored_predicates(run: Run, dialect: Run) -> Int[np.ndarray, " predicates+1"]:
    """Each predicate's id after a flip. One that names a side must be among `data.flip_swaps`."""
    swaps: dict[int, int] = {}
    for swap in run.config.data.flip_swaps:
        have_it = [each for each in run.by_dialect if set(swap) <= set(each.vocabulary.predicates)]
        if have_it and dialect not in have_it:
            continue
        one, other = (dialect.predicate_id(name, "data.flip_swaps") for name in swap)
        if swaps.setdefault(one, other) != other or swaps.setdefault(other, one) != one:
            raise InputError(f"config.data.flip_swaps gives one of {swap} two partners. Name each once.")
    counts = dialect.statistics.predicate_counts
    sided = [
        name
        for name, id_ in dialect.vocabulary.predicate_ids.items()
        if id_ not in swaps
        and counts[id_]
        and _SIDES.search(re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    ]
    if sided:
        raise InputError(
            f"a flip would make {', '.join(map(repr, sided))} false. Pair each with its mirror image, as in "
            """--config.data.flip_swaps='(("left of", "right of"),)', or with itself if a mirror does not """
            "change it. Or turn flips off with --config.data.flip=false."
        )
    return np.array([swaps.get(id_, id_) for id_ in range(len(counts))])
