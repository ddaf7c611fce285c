"""Every statistic from its definition, on an adjacency matrix."""

import numpy as np
import pandas as pd
from scipy.special import comb

from pymc_iscl.distributions import ergm
from pymc_iscl.distributions.ergm.family import NetworkFamily
from pymc_iscl.distributions.ergm.formula import Formula
from pymc_iscl.distributions.ergm.nodes import Nodes


def random_nodes(n, directed, rng):
    table = pd.DataFrame({"g": rng.permutation(np.resize(list("abc"), n)), "x": rng.normal(size=n)})
    return Nodes(table, directed)


def random_matrix(nodes, density, rng):
    dyads = nodes.dyads()
    return nodes.adjacency(dyads[rng.random(len(dyads)) < density])


def family_of(terms, nodes, ties=()):
    return NetworkFamily(Formula(terms, nodes), np.array(ties, np.int32).reshape(-1, 2))


def geometric(counts, decay):
    return np.exp(decay) * (1 - (1 - np.exp(-decay)) ** counts)


def every_term(nodes, rng):
    """Pairs of a term and a function that gives its statistics by name."""
    n, g, x = len(nodes), nodes.attributes.g.to_numpy(str), nodes.attributes.x.to_numpy()
    share = 1 if nodes.directed else 0.5
    z = rng.normal(size=(n, n))
    z = z if nodes.directed else z + z.T
    pairs, otp = 1 - np.eye(n), ".OTP" if nodes.directed else ""

    def over_ties(y, values):
        return share * (y * values).sum()

    def ends(y, values):
        return over_ties(y, 1.0 * values[:, None] + values)

    def same(y, kept):
        return over_ties(y, (g[:, None] == g) * np.isin(g, list(kept)))

    terms = [
        (ergm.edges(), lambda y: {"edges": over_ties(y, 1)}),
        (ergm.isolates(), lambda y: {"isolates": np.sum(y.sum(0) + y.sum(1) == 0)}),
        (ergm.gwesp(0.5), lambda y: {f"gwesp{otp}.fixed.0.5": over_ties(y, geometric(y @ y, 0.5))}),
        (ergm.gwesp(0), lambda y: {f"gwesp{otp}.fixed.0": over_ties(y, y @ y > 0)}),
        (ergm.gwdsp(1), lambda y: {f"gwdsp{otp}.fixed.1": over_ties(pairs, geometric(y @ y, 1))}),
        (ergm.esp([0, 2]), lambda y: {f"esp{otp}{d}": over_ties(y, y @ y == d) for d in (0, 2)}),
        (ergm.nodematch("g"), lambda y: {"nodematch.g": same(y, "abc")}),
        (ergm.nodematch(g, levels=["a", "c"]), lambda y: {"nodematch": same(y, "ac")}),
        (ergm.nodematch("g", True), lambda y: {f"nodematch.g.{v}": same(y, v) for v in "abc"}),
        (ergm.nodefactor("g"), lambda y: {f"nodefactor.g.{v}": ends(y, g == v) for v in "bc"}),
        (ergm.nodecov("x"), lambda y: {"nodecov.x": ends(y, x)}),
        (ergm.absdiff("x"), lambda y: {"absdiff.x": over_ties(y, abs(x[:, None] - x))}),
        (ergm.absdiff("x", 2), lambda y: {"absdiff2.x": over_ties(y, (x[:, None] - x) ** 2)}),
        (ergm.edgecov(z, "z"), lambda y: {"edgecov.z": over_ties(y, z)}),
    ]
    if not nodes.directed:
        return [
            *terms,
            (ergm.triangle(), lambda y: {"triangle": np.trace(y @ y @ y) / 6}),
            (ergm.kstar([2, 3]), lambda y: {f"kstar{k}": comb(y.sum(0), k).sum() for k in (2, 3)}),
            (ergm.degree([0, 2]), lambda y: {f"degree{d}": np.sum(y.sum(0) == d) for d in (0, 2)}),
            (ergm.gwdegree(0.8), lambda y: {"gwdeg.fixed.0.8": geometric(y.sum(0), 0.8).sum()}),
        ]
    return [
        *terms,
        (ergm.triangle(), lambda y: {"triangle": (y @ y * y).sum() + np.trace(y @ y @ y) / 3}),
        (ergm.mutual(), lambda y: {"mutual": (y * y.T).sum() / 2}),
        (ergm.istar(2), lambda y: {"istar2": comb(y.sum(0), 2).sum()}),
        (ergm.ostar(3), lambda y: {"ostar3": comb(y.sum(1), 3).sum()}),
        (ergm.idegree(1), lambda y: {"idegree1": np.sum(y.sum(0) == 1)}),
        (ergm.odegree(0), lambda y: {"odegree0": np.sum(y.sum(1) == 0)}),
        (ergm.gwidegree(0.3), lambda y: {"gwideg.fixed.0.3": geometric(y.sum(0), 0.3).sum()}),
        (ergm.gwodegree(2), lambda y: {"gwodeg.fixed.2": geometric(y.sum(1), 2).sum()}),
    ]


def recount(pairs, matrix):
    counts = [count(matrix.astype(float)) for _, count in pairs]
    return pd.Series({name: value for named in counts for name, value in named.items()})
