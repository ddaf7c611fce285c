"""Proper losses for telling data from reference points."""

from collections.abc import Callable

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_iscl.backend.evaluate import ArrayFunction

# A name, or V(p): a PyTensor function of the probability given to the true label.
type Loss = str | Callable[[TensorVariable], TensorVariable]

# As functions of the logit of p, in which nothing rounds to 0 or 1.
_NAMED = {
    "log": lambda logit: pt.softplus(-logit),
    "squared": lambda logit: pt.sigmoid(-logit) ** 2,
    "exponential": lambda logit: pt.exp(-logit / 2),
}
_LARGEST_LOGIT = 30.0


def loss_at(loss: Loss, logit: TensorVariable) -> TensorVariable:
    if isinstance(loss, str):
        return _NAMED[loss](logit)
    return loss(pt.sigmoid(pt.clip(logit, -_LARGEST_LOGIT, _LARGEST_LOGIT)))


def check_loss(loss: Loss) -> None:
    """Raise unless the loss is known by name, or is strictly proper."""
    if not callable(loss):
        if loss not in _NAMED:
            raise ValueError(f"loss must be one of {list(_NAMED)} or a function V(p): {loss!r}.")
        return
    p, grid = pt.dvector(), np.linspace(0.02, 0.98, 49)
    slope = pt.grad(pt.as_tensor(loss(p)).sum(), p, disconnected_inputs="ignore")
    weighted = grid * ArrayFunction([p], [slope])(grid)[0]
    if not (np.all(weighted < 0) and np.allclose(weighted, weighted[::-1], rtol=1e-6, atol=0)):
        raise ValueError(
            "The loss is not strictly proper, so its estimate would be biased: V must fall, with "
            f"p V'(p) = (1 - p) V'(1 - p). The losses {list(_NAMED)} qualify."
        )
