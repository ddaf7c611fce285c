"""Reduce a term's statistics to the span of its natural parameters in one model.

A field ``X @ b`` on 2,500 sites then takes as many statistics as X has columns.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from hashlib import sha256
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable, graph_replace
from pytensor.graph.traversal import explicit_graph_inputs
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorVariable

from pymc_iscl.backend.evaluate import is_data
from pymc_iscl.backend.relaxed import RelaxedGraph
from pymc_iscl.energy import Split
from pymc_iscl.energy.trace import batched
from pymc_iscl.errors import UnsupportedError
from pymc_iscl.normalisers.bound import BoundTerm
from pymc_iscl.numerics.span import Span, find_span
from pymc_iscl.pools.mcmc.snapshot import PoolSnapshot, SnapshotStore
from pymc_iscl.simulation.reduced import ReducedFamily
from pymc_iscl.supports import FiniteSupport
from pymc_iscl.term import FamilyTerm, Term

# Fewer statistics cost little, and a larger span or basis costs too much to find.
_FEWEST, _MAX_RANK, _MAX_ENTRIES = 8, 512, 2**24

# Chains with so few statistics are quicker than an exact sum that takes so many seconds a gradient.
_FEW, _SLOW_SUM = 12, 1e-3

_INSIDE = CheckAndRaise(
    UnsupportedError,
    "The natural parameters have left the span to which their statistics were reduced. If the "
    "covariates have changed, call iscl.prepare(); if not, bring them to similar scales.",
)


class _Snapshots:
    """The whole term's store, in which a reduced pool has whole anchors and a kind of its own.

    The kind names the basis, and the ``centre`` of a split; a family has none.
    """

    def __init__(self, store: SnapshotStore, span: Span, centre: np.ndarray | None = None) -> None:
        self.store, self.span, self.maps_anchors = store, span, centre is None
        numbers = np.r_[span.basis.round(6).ravel(), [] if centre is None else centre.ravel()]
        self.tag = f", reduced to {sha256((numbers + 0.0).tobytes()).hexdigest()[:16]}"

    def _ours(self, snapshot: PoolSnapshot | None) -> PoolSnapshot | None:
        if snapshot is None or not snapshot.kind.endswith(self.tag):
            return None
        anchors = [a[:, self.span.pivots] if self.maps_anchors else a for a in snapshot.anchors]
        return replace(snapshot, anchors=anchors, kind=snapshot.kind.removesuffix(self.tag))

    @property
    def offered(self) -> PoolSnapshot | None:
        return self._ours(self.store.offered)

    @property
    def latest(self) -> PoolSnapshot | None:
        return self._ours(self.store.latest)

    @latest.setter
    def latest(self, snapshot: PoolSnapshot) -> None:
        anchors = [a @ self.span.basis if self.maps_anchors else a for a in snapshot.anchors]
        self.store.latest = replace(snapshot, anchors=anchors, kind=snapshot.kind + self.tag)


class _ReducedFamilyTerm(FamilyTerm):
    """Its parameter is the entries of eta at the span's pivots."""

    def __init__(self, whole: FamilyTerm, span: Span) -> None:
        self._whole, self.span = whole, span
        super().__init__(ReducedFamily(whole.family, span), whole.start)

    @property
    def whole(self) -> Term:
        return self._whole

    @cached_property
    def snapshots(self) -> Any:
        return _Snapshots(self.whole.snapshots, self.span)

    def reduce(self, values: Any) -> Any:
        return self.whole.reduce(values) @ self.span.basis.T

    def own_params(self, params: Sequence[Any], check: bool = False) -> list[Any]:
        [eta] = params
        own = eta[..., self.span.pivots]
        return [own * _INSIDE(1.0, ~self.span.excludes(eta)) if check else own]


class _ReducedEnergyTerm(Term):
    """Its parameters and its chains are the whole term's. Only the split is smaller."""

    def __init__(self, whole: Term, split: Split, span: Span) -> None:
        super().__init__(whole.energy, whole.support, None, whole.typical, whole.completed)
        self._whole, self._split, self.span = whole, split, span

    @property
    def whole(self) -> Term:
        return self._whole

    @cached_property
    def snapshots(self) -> Any:
        return _Snapshots(self.whole.snapshots, self.span, _centre(self))

    def find_split(self, example: Sequence[np.ndarray], events: np.ndarray) -> Split:
        split, pivots = self._split, self.span.pivots
        parts = [split.natural[pivots], split.statistics @ self.span.basis.T]
        # The span holds about one centre, so this split keeps to that whatever it is given.
        centre = {split.centre: pt.constant(_centre(self))}
        parts = graph_replace([*parts, split.base, split.offset], centre, strict=False)
        return Split(split.centre, *parts, size=len(pivots))  # type: ignore[misc]

    def own_params(self, params: Sequence[Any], check: bool = False) -> list[Any]:
        if not check:
            return list(params)
        one = _INSIDE(np.int8(1), ~self.span.excludes(_natural(self, self._split, params)))
        return [param * one for param in params]


def _centre(term: Term) -> np.ndarray:
    # About zero, the products of whole numbers stay counts.
    return (term.typical * (not isinstance(term.support, FiniteSupport))).astype(
        term.energy.x.dtype
    )


def _natural(term: Term, split: Split, params: Sequence[TensorVariable]) -> TensorVariable:
    return term.energy.bind(split.natural, params, {split.centre: pt.constant(_centre(term))})


type Draw = Callable[[float], list[np.ndarray]]


def _through_split(
    term: Term, split: Split, rows: Sequence[TensorVariable], draw: Draw, rng: np.random.Generator
) -> Draw:
    """Draws of the natural parameters, given draws of the rows of a hand-written energy's own."""
    last = draw(0.0)
    moving = [i for i, row in enumerate(rows) if len(last[i]) > 1 or not is_data(row)]
    params = [
        batched(param, len(last[i])) if i in moving else pt.constant(last[i])
        for i, param in enumerate(term.energy.params)
    ]
    inputs, values = ([each[i] for i in moving] for each in (params, last))
    shapes = [np.zeros_like(v, var.dtype) for v, var in zip(values, inputs, strict=True)]
    graph = RelaxedGraph(inputs, [_natural(term, split, params)], shapes)

    def natural(zeros: float) -> list[np.ndarray]:
        nonlocal last
        new = draw(zeros)
        if not zeros:
            # Pools also run chains between anchors, where a curved energy may span more.
            share, turn = rng.uniform(0.2, 0.8), rng.integers(2**30)
            pairs = zip(new, last, strict=True)
            new = last = [a + share * (np.roll(b, turn, axis=0) - 1.0 * a) for a, b in pairs]
        return graph([1.0 * new[i] for i in moving], rng, zeros)

    return natural


def reduced(
    bound: BoundTerm, params: Sequence[TensorVariable], point: dict[Variable, np.ndarray]
) -> Term:
    """The term, with its statistics reduced if that halves their number.

    ``params`` are graphs of the model's variables, and ``point`` has a value of each of those.
    """
    term, split = bound.term, None
    is_slow = term.needs_chains or (term.family and term.family.exact_seconds > _SLOW_SUM)
    if not is_slow or not (term.family or (split := bound.split)):
        return term
    size = split.size if split else len(term.typical)
    most = min(size // 2, _MAX_RANK if term.needs_chains else _FEW, _MAX_ENTRIES // size)
    rows = bound.rows.select(params)
    inputs = list(explicit_graph_inputs(rows))
    if size < _FEWEST or sum(point[var].size for var in inputs) > most * bound.rows.n_rows:
        return term
    rng, graph = np.random.default_rng(0), RelaxedGraph(inputs, rows, [point[v] for v in inputs])

    def draw_rows(zeros: float) -> list[np.ndarray]:
        return graph([None] * len(inputs), rng, zeros)

    draw = _through_split(term, split, rows, draw_rows, rng) if split else draw_rows

    def over_rows(is_generic: bool) -> np.ndarray:
        natural = draw(0.0 if is_generic else rng.random() ** 0.5)[0].reshape(-1, size)
        return rng.standard_normal(len(natural)) @ natural

    with np.errstate(all="ignore"):
        span = find_span(over_rows, most)
    if span is None:
        return term
    if split:
        return _ReducedEnergyTerm(term, split, span)
    assert isinstance(term, FamilyTerm)
    return _ReducedFamilyTerm(term, span)
