"""The span tree and its critical path. Nothing recurses, since a trace can be thousands deep."""

from collections.abc import Sequence
from typing import NamedTuple


class Node(NamedTuple):
    row: int
    # Position in the list of nodes.
    parent: int | None
    depth: int


def in_tree_order(parents: Sequence[int | None], starts: Sequence[int]) -> list[Node]:
    """Depth first, siblings by start. Spans that are each other's ancestors get a root."""
    rows = sorted(range(len(parents)), key=starts.__getitem__)
    children: list[list[int]] = [[] for _ in rows]
    for row in reversed(rows):
        if (parent := parents[row]) is not None:
            children[parent].append(row)
    nodes: list[Node] = []
    seen = [False] * len(rows)
    for root in sorted(rows, key=lambda row: parents[row] is not None):
        stack = [Node(root, None, 0)]
        while stack:
            node = stack.pop()
            if not seen[node.row]:
                seen[node.row] = True
                stack += [Node(row, len(nodes), node.depth + 1) for row in children[node.row]]
                nodes.append(node)
    return nodes


def critical_path(
    nodes: Sequence[Node], starts: Sequence[int], ends: Sequence[int]
) -> list[list[tuple[int, int]]]:
    """For each node, when the longest root was waiting on it, counted from its own start.

    Going back from a span's end, the time belongs to the child that finished last.
    """
    children: list[list[int]] = [[] for _ in nodes]
    for number, node in enumerate(nodes):
        if node.parent is not None:
            children[node.parent].append(number)
    start, end = [starts[node.row] for node in nodes], [ends[node.row] for node in nodes]
    roots = [number for number, node in enumerate(nodes) if node.parent is None]
    root = max(roots, key=lambda number: end[number] - start[number])
    stretches: list[list[tuple[int, int]]] = [[] for _ in nodes]
    stack = [(root, start[root], end[root])]
    while stack:
        number, since, until = stack.pop()
        own, last = [], until
        for child in sorted(children[number], key=lambda child: -end[child]):
            began, finished = max(start[child], since), min(end[child], last)
            if began < finished <= until:
                own.append((finished, until))
                stack.append((child, began, finished))
                until = began
        own.append((since, until))
        stretches[number] = [(a - start[number], b - start[number]) for a, b in own[::-1] if a < b]
    return stretches
