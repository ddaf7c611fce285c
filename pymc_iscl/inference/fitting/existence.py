"""Name the statistics that leave a family's likelihood without a maximum."""

from collections.abc import Sequence

import numpy as np

from pymc_iscl.backend.evaluate import is_data
from pymc_iscl.errors import NotIdentifiedError
from pymc_iscl.inference.model.log_density import LogDensity

_STEP, _ROUNDING = 1e-4, 1e-6


def _is_among(direction: np.ndarray, candidates: np.ndarray) -> bool:
    lengths = np.linalg.norm(candidates, axis=1) * np.linalg.norm(direction)
    return bool((candidates @ direction > (1 - 1e-10) * lengths).any())


def _formula(direction: np.ndarray, names: Sequence[str]) -> str:
    """A combination of statistics in words, such as "edges - 0.5 kstar1"."""
    [used] = np.nonzero(direction)
    pairs = zip(direction[used] / direction[used[0]], used, strict=True)
    text = " ".join(f"{'+-'[int(x < 0)]} {abs(x):.3g} {names[k]}" for x, k in pairs)
    return text.replace("+ 1 ", "+ ").replace("- 1 ", "- ")[2:]


def refuse_recessions(objective: LogDensity) -> None:
    """Raise if the parameters can move in a direction along which the likelihood never falls.

    This looks at models whose likelihood is made of families alone, with one eta for each.
    """
    model, variables, markers = objective.model, objective.variables, objective.markers
    terms = [marker.op.term for marker in markers]
    if (
        objective.kind != "likelihood"
        or model.potentials
        or len(markers) != len(model.observed_RVs)
    ):
        return
    if not all(marker.op.term.family and is_data(marker.inputs[2]) for marker in markers):
        return
    values = variables.function([marker.inputs[2] for marker in markers], simplify=False)
    etas = variables.function([marker.inputs[3] for marker in markers], simplify=False)
    point = variables.initial + 0.01 * objective.free
    if any(eta.size != eta.shape[-1] for eta in etas(point)):
        return
    recessions = [
        term.family.recessions(value.reshape(-1, *term.value_support.shape))
        for term, value in zip(terms, values(point), strict=True)
    ]
    if not any(map(len, recessions)):
        return
    steps = _STEP * np.eye(len(point))[objective.free]
    slopes = np.array(
        [variables.join(etas(point + h)) - variables.join(etas(point - h)) for h in steps]
    ).T
    blocks = np.split(slopes, np.cumsum([len(term.family.names) for term in terms])[:-1])

    def recedes(move: np.ndarray) -> bool:
        return all(
            np.linalg.norm(block @ move) < _ROUNDING or _is_among(block @ move, candidates)
            for block, candidates in zip(blocks, recessions, strict=True)
        )

    for normaliser, block, candidates in zip(
        objective.normalisers, blocks, recessions, strict=True
    ):
        for direction in candidates / np.linalg.norm(candidates, axis=1, keepdims=True):
            move = np.linalg.lstsq(block, direction)[0]
            if not (np.linalg.norm(block @ move - direction) < _ROUNDING and recedes(move)):
                continue
            formula = _formula(direction, normaliser.term.whole.family.names)  # type: ignore[union-attr]
            if recedes(-move):
                raise NotIdentifiedError(
                    f"{normaliser.name}: the statistics are collinear, because {formula} is the "
                    "same for all possible data. Drop one of these terms."
                )
            end = "greatest" if direction[direction != 0][0] > 0 else "least"
            raise NotIdentifiedError(
                f"{normaliser.name}: the statistic {formula} is at its {end} possible value in the "
                "data, so no finite maximum likelihood estimate exists. Drop the term, or use a "
                'proper prior with iscl.sample or iscl.fit("MAP").'
            )
