"""What a set holds, in a few lines for a person."""

import textwrap

import numpy as np
from tabulate import tabulate

from dbiased_jax.core import long_tail
from dbiased_jax.core.graphs import SPLITS, GraphSet, SceneGraph
from dbiased_jax.files.text_files import spell_out
from dbiased_jax.formats.completion import count_past_border

MAX_LISTED_PREDICATES = 12
WIDTH = 100


def summarise(graph_set: GraphSet) -> str:
    vocabulary = graph_set.vocabulary
    sections = [
        f"{len(vocabulary.objects):,} object classes, {len(vocabulary.predicates):,} predicates, "
        f"scored by the {graph_set.protocol} protocol",
        _split_table(graph_set.graphs),
        _head_and_tail(graph_set),
        _oddities(graph_set),
    ]
    if graph_set.caveats:
        caveats = (_wrapped(f"- {caveat}") for caveat in graph_set.caveats)
        sections.append("\n".join(["Scores on this set are not comparable with published ones:", *caveats]))
    return "\n\n".join(filter(None, sections))


def _split_table(graphs: list[SceneGraph]) -> str:
    groups = {
        split or "no split": [graph for graph in graphs if graph.split == split] for split in (*SPLITS, None)
    }
    groups = {name: members for name, members in groups.items() if members}
    if len(groups) > 1:
        groups["all"] = graphs
    rows = [
        (
            name,
            len(members),
            sum(len(graph.relations) > 0 for graph in members),
            sum(len(graph.boxes) for graph in members),
            sum(len(graph.relations) for graph in members),
        )
        for name, members in groups.items()
    ]
    return tabulate(rows, headers=("split", "images", "with relations", "boxes", "relations"), intfmt=",")


def _head_and_tail(graph_set: GraphSet) -> str:
    predicates = graph_set.vocabulary.predicates
    training = [graph for graph in graph_set.graphs if graph.split == "train"]
    counts = long_tail.count_predicates(training or graph_set.graphs, len(predicates))
    if not counts.any():
        return ""
    is_tail = long_tail.tail_mask(counts)
    commonest_first = np.argsort(-counts[1:], kind="stable") + 1
    lines = [
        f"Predicates by pairs in {'training' if training else 'all images'} "
        f"(the tail has fewer than {long_tail.default_tail_threshold(counts):,.4g}):"
    ]
    for group, ids in (
        ("head", commonest_first[~is_tail[commonest_first]]),
        ("tail", commonest_first[is_tail[commonest_first]]),
    ):
        entries = [
            f"{spell_out(predicates[index - 1])} {counts[index]:,.{1 if 0 < counts[index] < 1 else 0}f}"
            for index in ids
        ]
        if len(entries) > MAX_LISTED_PREDICATES:
            entries[MAX_LISTED_PREDICATES - 3 : -3] = ["..."]
        lines.append(_wrapped(f"{group} ({len(ids)}): {', '.join(entries) or 'none'}"))
    return "\n".join(lines)


def _oddities(graph_set: GraphSet) -> str:
    graphs = graph_set.graphs
    duplicates = self_relations = 0
    for graph in graphs:
        rows = list(map(tuple, graph.relations.tolist()))
        duplicates += len(rows) - len(set(rows))
        self_relations += sum(subject == object_ for subject, object_, _ in rows)
    past_border = graph_set.clipped_boxes + sum(map(count_past_border, graphs))
    oddities = [
        (duplicates, "duplicate relations", "kept; each counts in recall"),
        (self_relations, "self-relations", "kept; count in recall, never trained on"),
        (past_border, "boxes past the border", "clipped in a prepared set"),
        (
            sum(len(graph.relations) == 0 for graph in graphs),
            "images without relations",
            "not trained on or scored",
        ),
    ]
    return tabulate(oddities, tablefmt="plain", intfmt=",")


def _wrapped(line: str) -> str:
    return textwrap.fill(line, WIDTH, subsequent_indent="  ")
