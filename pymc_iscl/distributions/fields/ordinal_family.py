"""The statistics of the ordinal Markov random field."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pytensor.tensor import TensorVariable
from scipy.special import logsumexp

from pymc_iscl.distributions.fields.categories import Answers, codes_of
from pymc_iscl.distributions.fields.item_family import ItemFamily
from pymc_iscl.distributions.fields.missing import log_gains
from pymc_iscl.simulation.scores import ScoreGraph

# A gradient then takes under a millisecond.
_MAX_ENUMERATED_STATES = 2**21


class OrdinalFamily(ItemFamily):
    """T is the indicator of each item's every category, and then the products of the ranks.

    Items that share their thresholds share those counts. The lowest category's indicator is
    redundant, and has a natural parameter of 0; it shows whether that category is rare.
    """

    support: Answers

    def __init__(
        self,
        edges: np.ndarray,
        categories: Sequence[pd.Index],
        items: Sequence[Any],
        shared: tuple[bool, bool],
        observed: np.ndarray | None = None,
        missing: int | None = None,
    ) -> None:
        levels = np.array([len(each) for each in categories])
        ranks = np.arange(levels.max())
        codes = np.array([codes_of(each).take(ranks, mode="clip") for each in categories])
        self.support, labels = Answers(codes, levels, missing), np.unique(codes)
        if shared[0]:
            fields = [f"the answers of rank {rank}" for rank in ranks]
            self.lowest = np.zeros(len(levels), dtype=int)
        else:
            pairs = zip(items, categories, strict=True)
            fields = [f"column {item!r} = {c!r}" for item, own in pairs for c in own.tolist()]
            self.lowest = levels.cumsum() - levels
        columns = self.lowest[:, None] + np.minimum(ranks, levels[:, None] - 1)
        graph = ScoreGraph(levels, edges)
        super().__init__(
            graph, labels.tolist(), items, ranks, fields, columns, 0 * ranks + 1, shared[1]
        )
        self._label_of_colour = np.searchsorted(labels, self.support.codes)
        self._colour_of_label = (self.support.codes[:, None] == labels[:, None]).argmax(2)
        if observed is not None and missing is not None:
            # The sum does not depend on what fills a gap, but a typical answer is a good start.
            values = observed.reshape(-1, len(items))
            colours = np.ma.masked_array(self.to_colours(values), values == missing)
            self._filling, self.missing = colours.mean(0).round().filled(0), missing

    def to_colours(self, values: np.ndarray) -> np.ndarray:
        places = np.searchsorted(self.labels[:-1], values)
        colours = self._colour_of_label[np.arange(len(self.items)), places]
        if self.missing is not None:
            colours = np.where(values == self.missing, self._filling, colours)
        return colours.astype(np.uint8, order="C")

    def from_colours(self, colours: np.ndarray) -> np.ndarray:
        codes = self.support.codes.astype(np.min_scalar_type(-1 - abs(self.labels).max()))
        return codes[np.arange(len(self.items)), colours]

    def to_events(self, values: np.ndarray) -> list[Any]:
        return list(self.from_colours(self.to_colours(values)))

    def sum_missing(
        self, values: np.ndarray, eta: TensorVariable, rows: np.ndarray
    ) -> Iterable[tuple[np.ndarray, TensorVariable]]:
        return log_gains(self, self.to_colours(values), values == self.missing, eta, rows)

    def by_colour(self, evidence: np.ndarray) -> np.ndarray:
        return np.take_along_axis(evidence, self._label_of_colour[None], 2)

    def base(self, events: Sequence[Any]) -> tuple[np.ndarray, float]:
        counts = self.total(np.array(self.start(events))[None])[0] + 1
        eta = np.zeros(len(self.names))
        eta[self.columns] = np.log(counts[self.columns] / counts[self.lowest, None])
        return eta, float(logsumexp(self.potentials(eta[None])[1], axis=2).sum())

    def recessions(self, values: np.ndarray) -> np.ndarray:
        # To lower the lowest category, whose parameter is fixed, is to raise all the others.
        directions = super().recessions(values)
        directions[:, self.columns] -= directions[:, self.lowest, None]
        return directions

    def exact_log_z(self, eta: TensorVariable) -> TensorVariable | None:
        is_tiny = self.support.n_states <= _MAX_ENUMERATED_STATES
        return self.enumerated_log_z(eta) if is_tiny else None
