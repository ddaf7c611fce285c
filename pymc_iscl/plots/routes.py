"""Curves between labels that keep clear of other labels, and of each other. Lengths are points."""

from itertools import product

import numpy as np

# The side of a cell of the page, and the room that an edge leaves around a label and an edge.
_CELL, _CLEAR_OF_LABEL, _CLEAR_OF_EDGE = 2.0, 7.0, 2.0
# The cost of a point of length on a label, near one, and on an edge; and of a point of bend.
_ON_LABEL, _NEAR_LABEL, _ON_EDGE, _BEND = 100.0, 6.0, 1.0, 0.3
# How far the two control points of a curve may lie aside: as a share of its length, and at most.
_STEPS = 0, 0.08, -0.08, 0.2, -0.2, 0.35, -0.35, 0.5, -0.5, 0.75, -0.75, 1, -1
_ASIDE, _SHARE, _FARTHEST = np.array(list(product(_STEPS, repeat=2))), 0.6, 160.0
# Later edges stay straight, which bounds the time for a dense network.
_MOST_BENT = 1000


def _curves(start: np.ndarray, end: np.ndarray, aside: np.ndarray) -> np.ndarray:
    """Cubic Bezier curves (C, points, 2), whose control points lie ``aside`` (C, 2) of the line."""
    step = end - start
    length = np.hypot(*step) or 1.0
    t = np.linspace(0, 1, int(length / _CELL) + 2)
    offsets = aside @ (3 * t * (1 - t) * np.array([1 - t, t]))
    return start + t[:, None] * step + offsets[..., None] * step[::-1] * [-1, 1] / length


def route(
    boxes: np.ndarray, edges: np.ndarray, widths: np.ndarray, size: np.ndarray
) -> list[tuple[np.ndarray, list[np.ndarray]]]:
    """Each edge's curve, and the parts of it that still lie on the label of a third item.

    ``boxes`` (n, 2, 2) are the labels' lower and upper corners on a page of this ``size``. Earlier
    edges choose first.
    """
    shape = (size / _CELL).astype(int) + 1

    def cells(points: np.ndarray) -> np.ndarray:
        return (points / _CELL).astype(int).clip(0, shape - 1)

    def area(box: np.ndarray, margin: float) -> tuple[slice, ...]:
        return tuple(map(slice, cells(box[0] - margin), cells(box[1] + margin) + 1))

    label, near, ink = np.full(shape, -1), np.zeros(shape), np.zeros(shape, bool)
    near[[0, -1]] = near[:, [0, -1]] = 1  # Whatever leaves the page lands in these cells.
    for item, box in enumerate(boxes):
        label[area(box, 0)] = item
        near[area(box, _CLEAR_OF_LABEL)] += 1

    centres, routes = boxes.mean(1), []
    for rank, ((i, j), width) in enumerate(zip(edges, widths, strict=True)):
        may_bend = rank < _MOST_BENT
        reach = min(_SHARE * np.hypot(*(centres[j] - centres[i])), _FARTHEST)
        aside = reach * (_ASIDE if may_bend else _ASIDE[:1])
        curves = _curves(centres[i], centres[j], aside)
        x, y = np.moveaxis(cells(curves), -1, 0)
        under = label[x, y]
        is_crossing, best = (under >= 0) & (under != i) & (under != j), 0
        if may_bend:
            others = near.copy()
            for own in (i, j):
                others[area(boxes[own], _CLEAR_OF_LABEL)] -= 1
            costs = _NEAR_LABEL * others[x, y] + _ON_EDGE * (ink[x, y] & (under < 0))
            costs += _ON_LABEL * is_crossing
            # An arc is easier to follow than an S.
            bends = abs(aside).max(1) + abs(aside[:, 0] - aside[:, 1]) / 2
            best = int(np.argmin(_CELL * costs.sum(1) + _BEND * bends))
            room = width / 2 + _CLEAR_OF_EDGE
            for shift in product(np.linspace(-room, room, int(2 * room / _CELL) + 2), repeat=2):
                ink[*cells(curves[best] + shift).T] = True
        curve = curves[best]
        spans = np.flatnonzero(np.diff(is_crossing[best], prepend=False, append=False))
        parts = [curve[max(a - 1, 0) : b + 1] for a, b in spans.reshape(-1, 2)]
        routes.append((curve.copy() if best else curve[[0, -1]], parts))
    return routes
