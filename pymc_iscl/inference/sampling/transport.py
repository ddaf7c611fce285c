"""A change of variables that takes the funnels out of shrinkage priors and other hierarchies.

No linear metric serves a horseshoe. An effect that the data pin down should be centred, one that
they do not should be non-centred, and thresholds must follow both. Here each effect is sampled
as its standard score, given its scales, under its prior times a normal stand-in for its
likelihood; and the other variables as residuals from their regression on the effects. The map
is triangular, so its Jacobian is known, and a poor stand-in costs only efficiency.
"""

from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph import Variable, clone_replace
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Shape

from pymc_iscl.backend.evaluate import is_data, like, without_dims
from pymc_iscl.distributions.core.marker import without_markers
from pymc_iscl.inference.model.variables import Variables
from pymc_iscl.numerics.optimise import whiten

# The distributions whose last two parameters are a location and a scale.
_LOCATION_SCALE = frozenset({"normal", "laplace", "logistic", "cauchy", "t"})
# Rounds of EM that guess how far each effect is shrunk.
_ROUNDS = 4


class Effects(NamedTuple):
    """A value variable that the rest of the model uses times ``factor``, and its prior."""

    value: Variable
    factor: Variable
    location: Variable
    scale: Variable

    @property
    def is_local(self) -> bool:
        """Whether each effect has a scale of its own, as under a horseshoe."""
        return not all((self.factor * self.scale).type.broadcastable)


def _factor(rv: Variable, users: dict[Variable, list]) -> Variable:
    """All that a variable is multiplied by, up to the last factor that is a model variable."""
    factor = found = pt.constant(1.0, dtype="float64")
    while len(users.get(rv, ())) == 1:
        [node] = users[rv]
        op, others = getattr(node.op, "scalar_op", None), [v for v in node.inputs if v is not rv]
        if op is None or node.outputs[0].type.broadcastable != rv.type.broadcastable:
            break
        if isinstance(op, ps.Mul | ps.Identity):
            factor = pt.mul(factor, *others)
        elif isinstance(op, ps.TrueDiv) and node.inputs[0] is rv:
            factor = factor / node.inputs[1]
        else:
            break
        rv, found = node.outputs[0], found if is_data(*others) else factor
    return found


def scaled_effects(model: pm.Model) -> list[Effects]:
    """The arrays of effects whose prior scale is unknown, centred or not."""
    users: dict[Variable, list] = {}
    for node in toposort(model.basic_RVs + model.potentials):
        for var in node.inputs if not isinstance(node.op, Shape) else ():
            users.setdefault(var, []).append(node)
    found = {}
    for rv in model.free_RVs:
        op = rv.owner.op
        is_plain = isinstance(op, RandomVariable) and model.rvs_to_transforms[rv] is None
        if is_plain and op.name in _LOCATION_SCALE and not all(rv.type.broadcastable):
            factor, (location, scale) = _factor(rv, users), rv.owner.inputs[-2:]
            # The curvature at a mode says nothing of a prior with a kink there.
            if op.name == "laplace" or not is_data(factor, scale):
                found[rv] = [factor, location, scale]
    parents = set(ancestors([graph for graphs in found.values() for graph in graphs]))
    return [
        Effects(model.rvs_to_values[rv], *model.replace_rvs_by_values(graphs))
        for rv, graphs in found.items()
        if rv not in parents
    ]


def _sites(
    precision: np.ndarray, linear: np.ndarray, centre: np.ndarray, guess: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each effect's own precision and linear term, with the others shrunk and integrated out."""
    variances = (guess - centre) ** 2 + 1 / precision.diagonal()
    for _ in range(_ROUNDS):
        ridge = 1 / variances
        covariance = np.linalg.inv(precision + np.diag(ridge))
        means, spreads = covariance @ (linear + ridge * centre), covariance.diagonal()
        variances = (means - centre) ** 2 + spreads
    return (1 / spreads - ridge).clip(0), means / spreads - ridge * centre


class Transport:
    """``logp`` is the density of the new variables, which take the old ones' places in a point.

    ``first`` stands for the start. It is not finite if a scale is 0 there.
    """

    @np.errstate(all="ignore")
    def __init__(self, variables: Variables, effects: list[Effects], start: np.ndarray) -> None:
        self.variables, self.effects = variables, effects
        own = variables.used_by([each.value for each in effects])
        rest = ~own & ~variables.used_by([graph for each in effects for graph in each[1:]])
        factor, location, scale = (
            pt.concatenate([pt.full_like(each.value, each[k]).ravel() for each in effects])
            for k in (1, 2, 3)
        )
        at_start = variables.function([factor, location], simplify=False)(start)
        centred = start.copy()
        centred[own] *= at_start[0]
        precision, slope = self._likelihood(
            factor, centred, np.r_[*np.nonzero(rest), *np.nonzero(own)]
        )

        n_rest, guess = int(rest.sum()), centred[own]
        root = np.linalg.inv(np.linalg.cholesky(precision[:n_rest, :n_rest])).T
        shear = -root @ (root.T @ precision[:n_rest, n_rest:])
        precision = precision[n_rest:, n_rest:] + precision[n_rest:, :n_rest] @ shear
        linear = slope[n_rest:] + slope[:n_rest] @ shear + precision @ guess
        curvature, linear = _sites(precision, linear, at_start[0] * at_start[1], guess)

        stiffness = 1 + curvature * (factor * scale) ** 2
        mean = (location + linear * factor * scale**2) / stiffness
        sd = scale / pt.sqrt(stiffness)
        values = mean + sd * self._joined(own)
        new = self._split(own, values)
        if n_rest:
            moves = pt.dot(root, self._joined(rest)) + pt.dot(shear, factor * values - guess)
            new |= self._split(rest, start[rest] + moves)
        self.logp = clone_replace(variables.model.logp(), new) + pt.log(sd).sum()
        self._back = variables.function([without_dims(new.get(v, v)) for v in variables.inputs])
        means, sds = variables.function([mean, sd], simplify=False)(start)
        self.first = np.where(rest, 0, start)
        self.first[own] = (start[own] - means) / sds

    def _among(self, mask: np.ndarray) -> list[tuple[Variable, tuple[int, ...]]]:
        pieces = zip(self.variables.inputs, self.variables.split(mask), strict=True)
        return [(var, piece.shape) for var, piece in pieces if piece.any()]

    def _joined(self, mask: np.ndarray) -> Variable:
        return pt.concatenate([without_dims(var).ravel() for var, _ in self._among(mask)])

    def _split(self, mask: np.ndarray, joined: Variable) -> dict[Variable, Variable]:
        pieces, end = {}, 0
        for var, shape in self._among(mask):
            begin, end = end, end + int(np.prod(shape))
            pieces[var] = like(joined[begin:end].reshape(shape), var)
        return pieces

    def _likelihood(
        self, factor: Variable, centred: np.ndarray, places: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The curvature and the slope, in some entries, of all but the effects' own priors."""
        variables, model = self.variables, self.variables.model
        values = [each.value for each in self.effects]
        owners = [rv for rv in model.basic_RVs if model.rvs_to_values[rv] not in values]
        own = variables.used_by(values)
        logp = clone_replace(
            model.logp(owners + model.potentials), self._split(own, self._joined(own) / factor)
        )
        logp = rewrite_pregrad(without_markers(logp))
        function = variables.function([logp, *variables.gradients(logp)])

        def density(point: np.ndarray) -> tuple[float, np.ndarray]:
            value, *gradients = function(point)
            return float(value), variables.as_gradient(gradients)

        inverse = np.linalg.inv(whiten(density, centred, np.eye(len(centred))[:, places])[places])
        return inverse.T @ inverse, density(centred)[1][places]

    def points(self, z: np.ndarray) -> np.ndarray:
        """The points (..., P) of many z."""
        flat = z.reshape(-1, z.shape[-1])
        return np.reshape([self.variables.join(self._back(each)) for each in flat], z.shape)
