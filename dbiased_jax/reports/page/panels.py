"""Splits a table into sets of groups that are few enough to share a chart."""

import dataclasses
import itertools
import math

from dbiased_jax.reports.groups import Group, Table


@dataclasses.dataclass(frozen=True)
class Style:
    """Shape tells series apart where colour does not."""

    colour: str
    marker: str
    """As Matplotlib names it."""
    sign: str
    """The same shape in a legend."""


STYLES = (
    Style("#39424e", "o", "●"),
    Style("#d55e00", "s", "■"),
    Style("#0072b2", "^", "▲"),
    Style("#009e73", "D", "◆"),
    Style("#c2569b", "v", "▼"),
    Style("#c99700", "P", "✚"),
    Style("#45a9e0", "*", "★"),
    Style("#7446c2", "<", "◄"),
)


def panels_of(table: Table) -> list[list[Group]]:
    """Groups stay with their baseline, which is repeated where they are too many for one chart."""
    groups, limit = table.finished, len(STYLES)
    if len(groups) <= limit:
        return [groups] if groups else []
    panels: list[list[Group]] = []
    for first, *others in _families(groups):
        if panels and len(panels[-1]) + 1 + len(others) <= limit:
            panels[-1] += [first, *others]
        else:
            parts = max(math.ceil(len(others) / (limit - 1)), 1)
            ends = [len(others) * part // parts for part in range(parts + 1)]
            panels += [[first, *others[start:end]] for start, end in itertools.pairwise(ends)]
    return panels


def _families(groups: list[Group]) -> list[list[Group]]:
    """Each starts with the group to which the baselines of the others lead."""
    by_label = {group.label: group for group in groups}
    families: dict[Group, list[Group]] = {}
    for group in groups:
        chain = [group]
        while (baseline := by_label.get(chain[-1].baseline or "")) and baseline not in chain:
            chain.append(baseline)
        # Baselines may lead in a circle.
        root = min(chain[chain.index(baseline) :], key=groups.index) if baseline else chain[-1]
        family = families.setdefault(root, [root])
        if group is not root:
            family.append(group)
    return list(families.values())
