"""`check_family` passes our own families, and catches faults planted in one."""

from dataclasses import replace
from functools import partial

import numpy as np
import pymc as pm
import pytest
from scipy.special import logsumexp

import pymc_iscl as iscl
from pymc_iscl import ergm
from pymc_iscl.extending import FamilyDistribution, check_family, evaluate

ALWAYS = {"seeding", "run against itself"}
EXACT = ALWAYS | {"run", "base", "redraw", "changes"}


class Outsider(FamilyDistribution):
    pass


def binomials(eta, size, rng):
    return rng.binomial(10, 1 / (1 + np.exp(-eta)), (size, 1))


def family_of(rv):
    return rv.owner.op.term.family


def potts():
    return family_of(iscl.Potts.dist(0.5, 3, np.zeros(3), shape=(2, 3)))


def network(terms, **kwargs):
    return family_of(iscl.ERGM.dist(np.zeros(len(terms)), terms, **kwargs))


FAMILIES = {
    "Potts": (potts, [0.5, 0.3, -0.4], None, EXACT),
    "Ising": (
        lambda: family_of(iscl.Ising.dist(np.zeros(3), np.zeros(3))),
        [0.3, -0.5, 0.2, 0.6, -0.7, 0.4],
        None,
        EXACT | {"exact_log_z"},
    ),
    "ordinal": (
        lambda: family_of(iscl.OrdinalMRF.dist(np.zeros((3, 2)), np.zeros(3))),
        [0.1, 0.3, -0.5, -0.1, 0.2, -0.6, 0.2, -0.7, -0.4, 0.3, -0.2, 0.25],
        None,
        EXACT | {"exact_log_z"},
    ),
    "undirected": (
        lambda: network([ergm.edges(), ergm.triangle()], nodes=5),
        [-0.5, 0.4],
        None,
        EXACT,
    ),
    "directed": (
        lambda: network([ergm.edges(), ergm.mutual()], nodes=4, directed=True),
        [-0.5, 0.8],
        None,
        EXACT | {"exact_log_z"},
    ),
    "Strauss": (
        lambda: family_of(iscl.Strauss.dist(20, 0.5, radius=0.1, window=[(0, 1), (0, 1)])),
        [3.0, -0.7],
        np.empty((0, 2)),
        ALWAYS | {"changes"},
    ),
    "outside": (
        lambda: family_of(iscl.ExponentialFamily.dist(0.0, simulate=binomials)),
        [0.7],
        np.zeros(1),
        ALWAYS,
    ),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_our_families_pass(name):
    build, eta, event, expected = FAMILIES[name]
    family = build()
    expected = expected | {"averaged"} if family.averaged() else expected
    assert set(check_family(family, eta, event)) == expected


@pytest.mark.parametrize("name", ["Potts", "Ising", "undirected"])
def test_a_value_outside_the_support_has_no_density(name):
    """Otherwise PyMC's Metropolis, which moves a family without `redraw`, would wander off."""
    build, eta, *_ = FAMILIES[name]
    family = build()
    values = family.all_values()[:3].copy()
    values[1:].reshape(2, -1)[:, 1] = 7, -2
    [event] = family.to_events(values[:1])
    logp = evaluate(pm.logp(Outsider.dist(eta, family=family, typical=event), values))
    exact = family.statistics(family.all_values()) @ eta
    np.testing.assert_allclose(logp, [exact[0] - logsumexp(exact), -np.inf, -np.inf])


def run_with(params=lambda p: p, seed=lambda s: s):
    return lambda run, x, p, n, gap, s, tune=False: run(x, [params(p[0])], n, gap, seed(s), tune)


def in_place(run, states, *args, **kwargs):
    ends, records = run(states, *args, **kwargs)
    states[:] = ends
    return ends, records


def changed(**edits):
    def changes(method, events):
        found = method(events)
        return replace(found, **{key: edit(getattr(found, key)) for key, edit in edits.items()})

    return changes


FAULTS = {
    "a coupling that is 0.05 too strong": (
        "run",
        run_with(lambda p: p + np.eye(3)[0] / 20),
        "run disagrees",
    ),
    "one eta for all chains": ("run", run_with(lambda p: 0 * p + p[0]), "each chain's eta"),
    "a fixed seed": ("run", run_with(seed=lambda _: 0), "same records for another seed"),
    "no seed": ("run", run_with(seed=lambda _: None), "other records for the same seed"),
    "states changed in place": ("run", in_place, "changed the states"),
    "base": ("base", lambda base, x: (base(x)[0], base(x)[1] + 0.01), "base gave"),
    "differences": ("changes", changed(differences=lambda d: d * 1.01), "no value has"),
    "offsets": ("changes", changed(offsets=lambda o: o + 1), "pseudo-likelihood"),
    "ignored evidence": ("redraw", lambda redraw, *args: redraw(*args[:4]), "redraw disagrees"),
    "fixed entries moved": (
        "redraw",
        lambda redraw, x, free, *a: redraw(x, free | True, *a),
        "only",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named(fault):
    (method, faulty, message), family, right = FAULTS[fault], potts(), potts()
    setattr(family, method, partial(faulty, getattr(right, method)))
    with pytest.raises(AssertionError, match=message):
        check_family(family, FAMILIES["Potts"][1])


def test_arguments_that_could_hide_a_fault_are_refused():
    with pytest.raises(ValueError, match="other than 0"):
        check_family(potts(), [0.5, 0, 0])
    with pytest.raises(ValueError, match="pass an event"):
        check_family(FAMILIES["outside"][0](), [0.7])
