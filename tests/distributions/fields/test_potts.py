import networkx as nx
import numpy as np
import pandas as pd
import pymc as pm
import pytest

from pymc_iscl.distributions.fields.potts import Potts
from tests.helpers import value_of

IMAGE = np.array([[0, 0, 1], [0, 2, 1], [2, 2, 1]])


def family_of(*args, **kwargs):
    with pm.Model(coords={"row": range(4), "column": range(5)}):
        return Potts("y", *args, **kwargs).owner.op.term.family


def test_logp_of_three_by_three():
    logp = pm.logp(Potts.dist(0.7, 3, shape=(3, 3)), IMAGE)
    assert value_of(logp) == pytest.approx(0.7 * 6 - 13.415808, abs=1e-6)


def test_a_field_alone_gives_independent_sites():
    chances = np.array([0.2, 0.3, 0.5])
    logp = pm.logp(Potts.dist(0.0, field=np.log(chances) + 4, shape=(3, 3)), IMAGE)
    assert value_of(logp) == pytest.approx(np.log(chances[IMAGE]).sum())


@pytest.mark.parametrize(
    ("kwargs", "shape", "n_edges"),
    [
        ({"observed": IMAGE.tolist()}, (3, 3), 12),
        ({"observed": pd.DataFrame(IMAGE > 0)}, (3, 3), 12),
        ({"observed": IMAGE, "periodic": True}, (3, 3), 18),
        ({"observed": np.where(IMAGE == 2, -9, IMAGE), "mask": IMAGE < 2}, (3, 3), 5),
        ({"observed": np.stack([IMAGE, IMAGE])}, (2, 3, 3), 33),
        ({"observed": [IMAGE, IMAGE]}, (3, 3), 12),
        ({"observed": [IMAGE, IMAGE], "beta": [0.5]}, (3, 3), 12),
        ({"observed": IMAGE, "beta": [0.5]}, (3, 3), 12),
        ({"observed": IMAGE, "field": np.zeros((1, 3))}, (3, 3), 12),
        ({"observed": [IMAGE, IMAGE], "ndim": 2}, (3, 3), 12),
        ({"observed": [IMAGE, IMAGE], "beta": [0.1, 0.2]}, (3, 3), 12),
        ({"observed": IMAGE, "edges": nx.path_graph(3)}, (3,), 2),
        ({"n_colors": 2, "dims": ("row", "column")}, (4, 5), 31),
    ],
)
def test_the_lattice_follows_from_the_arguments(kwargs, shape, n_edges):
    family = family_of(**{"beta": 0.5, **kwargs})
    assert (family.support.shape, len(family.graph.edges)) == (shape, n_edges)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"observed": IMAGE + 1}, "Code them 0, 1"),
        ({"observed": IMAGE + 1, "n_colors": 3}, "wrong coding; the first is 3"),
        ({"observed": IMAGE / 2, "n_colors": 3}, "wrong coding; the first is 0.5"),
        ({"observed": IMAGE, "n_colors": 3, "field": [0, 1]}, "each of the 3 colours"),
        ({"observed": IMAGE, "mask": np.ones((2, 2))}, "mask has shape"),
        ({"observed": np.array([[IMAGE]])}, "ndim=2"),
        ({"observed": [IMAGE, IMAGE], "field": np.zeros((2, 1, 3))}, "each row"),
        ({"observed": IMAGE, "n_colors": 300}, "at most 256"),
        ({"n_colors": 2}, "size of its lattice"),
    ],
)
def test_bad_arguments_are_named(kwargs, message):
    with pytest.raises(ValueError, match=message):
        family_of(0.5, **kwargs)
