"""Labelled data go by label, unlabelled data by position, and a mismatch is named."""

import io
import tracemalloc

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytest
import xarray as xr
from scipy import sparse, stats
from scipy.special import logsumexp

import pymc_iscl as iscl
from pymc_iscl import ergm
from pymc_iscl.distributions.core.fingerprint import digest
from tests.helpers import QUIET, value_of

# Karate, with its nodes out of order. 67 of its 78 ties join members of one club.
ORIGINAL = nx.karate_club_graph()
KARATE = nx.from_edgelist(ORIGINAL.edges)
CLUBS = dict(ORIGINAL.nodes("club"))
IN_ORDER = [CLUBS[node] for node in KARATE]
TEXT = nx.parse_edgelist(f"{i + 101} {j + 101}" for i, j in ORIGINAL.edges)
TABLE = pd.DataFrame({"id": np.arange(101, 135), "club": CLUBS.values()})
SAME = pd.DataFrame(np.equal.outer(*[TABLE.club.to_numpy()] * 2) * 1, TABLE.id, TABLE.id)
MATRIX = nx.to_numpy_array(KARATE)


def through_csv(frame, **kwargs):
    return pd.read_csv(io.StringIO(frame.to_csv()), **kwargs)


def polars(frame):
    return pl.DataFrame({str(name): column.tolist() for name, column in frame.items()})


def count(term, network, **kwargs):
    return ergm.statistics([term], network, **kwargs).to_numpy().ravel().tolist()


@pytest.mark.parametrize(
    "values",
    [
        IN_ORDER,
        np.array(IN_ORDER),
        pl.Series(IN_ORDER),
        xr.DataArray(IN_ORDER),
        CLUBS,
        ORIGINAL.nodes("club"),
        list(CLUBS.items()),
        pd.Series(CLUBS).rename_axis("id"),
        pd.Series(CLUBS)[::-1],
        xr.DataArray(list(CLUBS.values()), {"node": list(map(str, CLUBS))}),
    ],
    ids=lambda values: type(values).__name__,
)
def test_an_attribute_in_any_form(values):
    assert count(ergm.nodematch(values), KARATE) == [67]
    assert count(ergm.nodematch("c"), KARATE, nodes={"c": values}) == [67]


def test_a_list_beside_a_labelled_column_follows_the_nodes():
    nodes = {"a": CLUBS, "b": IN_ORDER}
    assert [count(ergm.nodematch(x), KARATE, nodes=nodes) for x in "ab"] == [[67], [67]]


@pytest.mark.parametrize(
    ("network", "nodes"),
    [
        (TEXT, TABLE.set_index("id")),
        (TEXT, TABLE),
        (TEXT, TABLE.rename(columns={"id": "person"}).sample(frac=1, random_state=0)),
        (TEXT, TABLE.astype({"id": float})),
        (TEXT, TABLE.to_dict("list")),
        (TEXT, TABLE.to_dict("records")),
        (TEXT, polars(TABLE)),
        (TEXT, polars(TABLE).lazy()),
        (TEXT, TABLE.set_index("id").to_xarray()),
        (KARATE, TABLE.assign(id=range(34))),
        (KARATE, ORIGINAL),
        (KARATE, {"club": IN_ORDER, "seniority": range(1, 35)}),
        (MATRIX, pd.DataFrame({"club": IN_ORDER}, [f"n{i}" for i in KARATE])),
        (through_csv(nx.to_pandas_adjacency(TEXT), index_col=0), TABLE),
        (through_csv(nx.to_pandas_adjacency(TEXT)), TABLE),
        (polars(nx.to_pandas_adjacency(TEXT)), TABLE),
        (sparse.csr_matrix(MATRIX).todense(), {"club": IN_ORDER}),
        (xr.DataArray(nx.to_pandas_adjacency(TEXT).sort_index(axis=1)), TABLE),
    ],
)
def test_a_node_table_is_matched_by_id(network, nodes):
    assert count(ergm.nodematch("club"), network, nodes=nodes) == [67]


@pytest.mark.parametrize(
    "covariate",
    [
        through_csv(SAME, index_col=0),
        through_csv(SAME),
        SAME[::-1],
        sparse.csr_matrix(np.equal.outer(IN_ORDER, IN_ORDER)).todense(),
        polars(SAME),
        xr.DataArray(SAME.to_numpy(), {"a": TABLE.id.values, "b": TABLE.id.values}),
        nx.from_pandas_adjacency(SAME),
    ],
)
def test_a_covariate_is_matched_by_id(covariate):
    assert count(ergm.edgecov(covariate), TEXT) == [67]


def test_an_adjacency_frame_on_the_nodes_0_1_and_so_on():
    frame = nx.to_pandas_adjacency(ORIGINAL, weight=None)
    for network in (frame, frame[list(KARATE)]):
        assert count(ergm.nodematch(pd.Series(IN_ORDER, list(KARATE))), network) == [67]


def test_networks_in_different_orders():
    frames = [nx.to_pandas_adjacency(TEXT, order) for order in (list(TEXT), sorted(TEXT))]
    graphs = [nx.from_pandas_adjacency(frame) for frame in frames]
    for networks in (frames, graphs):
        assert count(ergm.nodematch("club"), networks, nodes=TABLE) == [67, 67]


def test_names_that_look_like_one_number_stay_apart():
    graph = nx.path_graph(["1.1", "1.10", "2"])
    assert count(ergm.nodecov({"2": 1, "1.10": 10, "1.1": 100}), graph) == [121]


NAMED = KARATE.copy()
nx.set_node_attributes(NAMED, {node: f"n{node}" for node in KARATE}, "name")


@pytest.mark.parametrize(
    ("network", "nodes", "message"),
    [
        (TEXT, TABLE.replace(117, 711).set_index("id"), "only in nodes=: 711.*network: '117'"),
        (TEXT, TABLE.replace(117, 711), "711"),
        (TEXT, {"who": [f"P{i}" for i in TABLE.id], "club": TABLE.club.values}, "P101"),
        (TEXT, TABLE.replace(117, 118), "twice.*118"),
        (TEXT, TABLE.replace(117, np.nan), "label of nodes= is missing"),
        (TEXT, TABLE.assign(id=TABLE.id + 100), "do not match"),
        (TEXT.subgraph(list(TEXT)[1:]), TABLE, "only in nodes=: 101.*without ties"),
        (nx.compose(TEXT, nx.empty_graph([101])), TABLE, "twice.*'101' and 101"),
        (nx.compose(TEXT, nx.Graph([("source", "target")])), None, "header"),
        (nx.compose(TEXT, nx.Graph([('"From"', ' "To"')])), None, "header"),
        (KARATE, {"club": ["Mr.\xa0Hi", *IN_ORDER[1:]]}, "Spell each level"),
        (KARATE, pd.DataFrame({"club": IN_ORDER}), "default index.*rename_axis"),
        (KARATE, {"person": range(34), "club": TABLE.club.values}, r"set_index\('person'\)"),
        (NAMED, {"name": [f"n{i}" for i in CLUBS], "club": TABLE.club.values}, "relabel_nodes"),
        (MATRIX, pd.DataFrame({"club": IN_ORDER}, list(KARATE)), "out of order"),
        (nx.to_pandas_adjacency(TEXT).add_prefix("X"), TABLE, "X101"),
        ([nx.to_pandas_adjacency(TEXT), MATRIX], TABLE, "Only some"),
        (KARATE, {"club": ["", *IN_ORDER[1:]]}, "missing for 1 node"),
        (KARATE, {"club": ["Officer ", *IN_ORDER[1:]]}, "both 'Officer' and 'Officer '"),
        (np.where(np.arange(34**2).reshape(34, 34) == 1, np.nan, MATRIX), None, "missing ties too"),
        (nx.Graph([(0, 1, {"weight": 0})]), None, "weight 0"),
        (nx.Graph([(0, 1, {"na": "maybe"})]), None, "True or False"),
        (sparse.coo_array((60_000, 60_000)), None, "20,000 nodes"),
    ],
)
def test_a_network_that_cannot_be_matched_says_why(network, nodes, message):
    with pytest.raises(ValueError, match=message):
        count(ergm.nodematch("club"), network, nodes=nodes)


@pytest.mark.parametrize(
    ("term", "network", "message"),
    [
        (ergm.edgecov(ORIGINAL, weight="wieght"), KARATE, r"'wieght'.*\['weight'\]"),
        (ergm.edgecov(SAME), KARATE, "do not match"),
        (ergm.edgecov(SAME), MATRIX, "no labels"),
        (ergm.edgecov(np.ma.masked_equal(MATRIX, 1)), KARATE, "missing"),
        (ergm.nodematch(TABLE.set_index("id").club), MATRIX, "no labels"),
        (ergm.nodematch(TABLE.club), TEXT, "default index.*'101'.*set_index"),
        (ergm.nodefactor([7, 8] * 17, levels=[2]), KARATE, "values, not positions"),
    ],
)
def test_a_term_that_cannot_be_matched_says_why(term, network, message):
    with pytest.raises(ValueError, match=message):
        count(term, network)


def test_the_weights_of_a_covariate():
    assert count(ergm.edgecov(ORIGINAL, weight="weight"), KARATE) == [231]


@pytest.mark.parametrize("flag", ["FALSE", "False", np.nan, None, pd.NA, "0", 0.0, ""])
def test_a_tie_is_missing_only_if_its_flag_is_true(flag):
    graph = KARATE.copy()
    nx.set_edge_attributes(graph, flag, "na")
    assert count(ergm.edges(), graph) == [78]
    graph.edges[0, 1]["na"] = "TRUE"
    with pytest.raises(ValueError, match="missing ties"):
        count(ergm.edges(), graph)


def test_the_defaults_of_a_graphml_file():
    graph = nx.Graph(KARATE.edges, node_default={"club": "Mr. Hi"}, edge_default={"w": 2})
    nx.set_node_attributes(graph, {n: c for n, c in CLUBS.items() if c == "Officer"}, "club")
    graph.edges[0, 1]["w"] = 5
    graph = nx.parse_graphml("".join(nx.generate_graphml(graph)))
    assert count(ergm.nodematch("club"), graph) == [67]
    assert count(ergm.edgecov(graph, weight="w"), graph) == [77 * 2 + 5]


def logp(distribution, *args, coords=None, **kwargs):
    """The log-likelihood. A function among the arguments is called inside the model."""
    with pm.Model(coords=coords) as model:
        args = [arg() if callable(arg) else arg for arg in args]
        if callable(kwargs["observed"]):
            kwargs["observed"] = kwargs["observed"]()
        distribution("y", *args, **kwargs)
    return value_of(model.observedlogp)


def test_coefficients_are_matched_with_the_statistics():
    terms, theta = (
        [ergm.edges(), ergm.nodematch(IN_ORDER)],
        pd.Series({"nodematch": 2, "edges": -3}),
    )
    expected = -3 * 78 + 2 * 67 - 272 * np.logaddexp(0, -1) - 289 * np.logaddexp(0, -3)
    assert logp(iscl.ERGM, theta, terms, observed=KARATE) == pytest.approx(expected)
    with pytest.raises(ValueError, match="coords of theta have 'nodematch' at position 0"):
        theta, coords = lambda: pm.Normal("theta", dims="term"), {"term": theta.index}
        logp(iscl.ERGM, theta, terms, observed=KARATE, coords=coords)


def test_a_network_in_pm_data_takes_its_labels_from_coords():
    frame, terms = nx.to_pandas_adjacency(TEXT), [ergm.nodematch("club")]
    options = {"nodes": TABLE, "coords": {"i": frame.index, "j": frame.index}}
    found = logp(
        iscl.ERGM, [2], terms, observed=lambda: pm.Data("x", frame, dims=("i", "j")), **options
    )
    assert found == pytest.approx(2 * 67 - 272 * np.logaddexp(0, 2) - 289 * np.log(2))
    with pytest.raises(ValueError, match="drops the labels"):
        logp(iscl.ERGM, [2], terms, observed=lambda: pm.Data("x", frame), **options)


ITEMS = list("cadb")
PATH = nx.path_graph("abcd")
ANSWERS = pd.DataFrame(np.random.default_rng(0).integers(2, size=(9, 4)), columns=ITEMS)
H = pd.Series([0.1, -0.5, 0.9, -1.3], list("abcd"))
J = pd.Series([0.4, 1.5, -0.7], pd.MultiIndex.from_tuples(PATH.edges))
COORDS = {"row": range(9), "item": ITEMS, "sorted": sorted(ITEMS)}


def path_logp(h, j):
    def energy(x):
        return (h * x).sum(1) + (j * x[:, :-1] * x[:, 1:]).sum(1)

    states = np.indices([2] * 4).reshape(4, -1).T
    return (energy(ANSWERS[list("abcd")].to_numpy()) - logsumexp(energy(states))).sum()


@pytest.mark.parametrize(
    "edges",
    [
        PATH,
        list(PATH.edges),
        nx.to_pandas_adjacency(PATH),
        through_csv(nx.to_pandas_adjacency(PATH)),
        nx.to_pandas_edgelist(PATH),
        polars(nx.to_pandas_edgelist(PATH)),
    ],
)
@pytest.mark.parametrize(
    "observed",
    [
        ANSWERS,
        polars(ANSWERS),
        ANSWERS.to_dict("list"),
        xr.DataArray(ANSWERS),
        ANSWERS.to_xarray(),
        [row[::-1] if i else row for i, row in ANSWERS.iterrows()],
        lambda: pm.Data("x", ANSWERS, dims=("row", "item")),
    ],
)
def test_edges_are_matched_with_the_columns(edges, observed):
    found = logp(iscl.Ising, 0.2, 1.5, edges=edges, observed=observed, coords=COORDS)
    assert found == pytest.approx(path_logp(0.2, 1.5))


def test_numbered_columns_are_matched_by_id():
    number = dict(zip("abcd", range(101, 105), strict=True))
    graph, observed = nx.relabel_nodes(PATH, number), ANSWERS.rename(columns=number)
    for edges in (graph, list(graph.edges)):
        found = logp(iscl.Ising, 0.2, 1.5, edges=edges, observed=through_csv(observed, index_col=0))
        assert found == pytest.approx(path_logp(0.2, 1.5))


def test_labelled_parameters_are_matched_with_the_columns():
    matrix = pd.DataFrame(np.diag(J.values, 1) + np.diag(J.values, -1), H.index, H.index)
    for j, edges in ((matrix, None), (matrix[ITEMS], PATH), (J[::-1].swaplevel(), PATH)):
        found = logp(iscl.Ising, H, j, edges=edges, observed=ANSWERS)
        assert found == pytest.approx(path_logp(H.values, J.values))


def test_a_transposed_array_is_matched_with_the_dims():
    observed = xr.DataArray(ANSWERS, dims=("row", "item")).T
    options = {"edges": PATH, "dims": ("row", "item"), "coords": COORDS}
    assert logp(iscl.Ising, 0, 1, observed=observed, **options) == pytest.approx(path_logp(0, 1))


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"observed": ANSWERS.rename(columns={"b": "B"})}, "only in the data: 'B'"),
        ({"observed": ANSWERS.set_axis(list("aabc"), axis=1)}, "twice"),
        ({"observed": ANSWERS.assign(**{"Unnamed: 4": np.nan})}, "no header"),
        ({"observed": lambda: pm.Data("x", ANSWERS)}, "drops the labels"),
        ({"h": H, "edges": None, "observed": lambda: pm.Data("x", ANSWERS)}, "so h cannot"),
        ({"dims": ("row", "sorted")}, "coords of 'y' have 'a' at position 0"),
        ({"h": lambda: 2 * pm.Normal("h", dims="sorted")[None] + 1}, "coords of h"),
        ({"h": H.rename({"a": "z"})}, "only in h: 'z'"),
        ({"h": np.ma.masked_less(H.values, 0)}, "masked"),
        ({"edges": [("a", "z")]}, "'z', which is no column"),
        ({"edges": [(1, 2)], "observed": ANSWERS.set_axis([1, 2, 3, 4], axis=1)}, "positions or"),
    ],
)
def test_items_that_cannot_be_matched_say_why(kwargs, message):
    kwargs = {"h": 0, "edges": PATH, "observed": ANSWERS, "coords": COORDS} | kwargs
    with pytest.raises(ValueError, match=message):
        logp(iscl.Ising, kwargs.pop("h"), 1, **kwargs)


def test_new_data_cannot_reorder_the_columns_under_the_edges():
    with pm.Model(coords=COORDS):
        data = pm.Data("x", ANSWERS, dims=("row", "item"))
        iscl.Ising("y", 0, pm.Normal("J"), edges=PATH, observed=data)
        pm.set_data({"x": ANSWERS[sorted(ITEMS)]}, coords={"item": sorted(ITEMS)})
        with pytest.raises(ValueError, match="coords 'item' have changed"):
            iscl.fit(**QUIET)


def test_potts_colours_and_field_are_matched_by_label():
    colours = pd.Series([0, 0, 1, 1], list("abcd"))
    expected = np.log(0.5 * np.exp(2 * 0.8) / (1 + np.exp(0.8)) ** 3)
    for observed in (colours[ITEMS], colours[ITEMS].to_dict()):
        assert logp(iscl.Potts, 0.8, edges=PATH, observed=observed) == pytest.approx(expected)
    found = logp(iscl.Potts, 0, field=np.log(pd.Series({1: 0.3, 0: 0.7})), observed=[0, 0, 1])
    assert found == pytest.approx(np.log(0.7 * 0.7 * 0.3))


def test_a_vector_on_a_graph_whose_numbers_are_out_of_order():
    graph, colours = nx.path_graph([2, 0, 3, 1]), [0, 0, 1, 1]
    with pytest.raises(ValueError, match=r"order \[2, 0, 3, 1\]"):
        logp(iscl.Potts, 0.8, edges=graph, observed=colours)
    by_order = logp(iscl.Potts, 0.8, edges=graph, observed=pd.Series(colours, list(graph)))
    by_number = logp(iscl.Potts, 0.8, edges=list(graph.edges), observed=colours)
    assert by_order - by_number == pytest.approx(0.8 * 2)


def test_a_mask_is_matched_with_the_axes_of_the_image():
    image = xr.DataArray([[0, 0], [1, 1]], dims=("y", "x"))
    found = logp(iscl.Potts, 0.8, 2, mask=(image == 0).T, observed=image)
    assert found == pytest.approx(0.8 - np.log(2 + 2 * np.exp(0.8)))


def test_a_beta_of_shape_one_is_a_scalar():
    image = np.array([[0, 0, 1], [0, 2, 1], [2, 2, 1]])
    found = logp(iscl.Potts, lambda: pm.Data("beta", [0.7]), observed=image)
    assert found == pytest.approx(0.7 * 6 - 13.415808, abs=1e-6)


POINTS = pd.DataFrame({"y": [0.1, 0.15, 0.9], "x": [2.5, 2.5, 1.5]})


@pytest.mark.parametrize(
    "pattern",
    [
        POINTS.rename(columns=str.upper),
        polars(POINTS.assign(height=1)),
        POINTS.to_dict("list"),
        xr.DataArray(POINTS),
    ],
)
def test_points_are_read_by_the_names_of_their_columns(pattern):
    for observed in (pattern, [pattern, pattern]):
        with pm.Model():
            y = iscl.Strauss("y", 1, 0.5, radius=0.1, window=[(0, 3), (0, 3)], observed=observed)
        np.testing.assert_array_equal(y.owner.op.term.start, POINTS[["x", "y"]])


def test_statistics_are_matched_by_name():
    observed, eta = pd.DataFrame({"b": [1.0], "a": [2.0]}), pd.Series({"b": 3.0, "a": 4.0})

    def simulate(eta, size, rng):
        return pd.DataFrame({"b": np.full(size, eta[1]), "a": eta[0]})

    with pm.Model() as model:
        y = iscl.ExponentialFamily("y", eta, simulate=simulate, names=["a", "b"], observed=observed)
        assert iscl.simulate(y, {}, draws=1, **QUIET).ravel().tolist() == [4, 3]
    assert value_of(model.rvs_to_values[y]).tolist() == [[2, 1]]


def test_a_covariate_follows_the_rows_of_the_observations():
    counts, rates = pd.Series([0, 3, 9], list("xyz")), pd.Series([8.0, 0.5, 2.0], list("zxy"))
    expected = stats.poisson([0.5, 2, 8]).logpmf(counts).sum()
    assert logp(iscl.COMPoisson, rates, 1, observed=counts) == pytest.approx(expected)
    assert logp(iscl.COMPoisson, lam=rates, nu=1, observed=counts) == pytest.approx(expected)
    options = {"log_phi": lambda x, r: -r * x, "support": iscl.supports.Counts()}
    found = logp(iscl.Unnormalized, rates, observed=counts, **options)
    assert found == pytest.approx(stats.planck([0.5, 2, 8]).logpmf(counts).sum())
    with pytest.raises(ValueError, match="'w'"):
        logp(iscl.COMPoisson, rates.rename({"z": "w"}), 1, observed=counts)


def test_coords_may_rename_the_rows_but_not_reorder_them():
    counts = pd.Series([0, 3, 9], [2, 0, 5])
    for coords in (range(3), [5, 7, 2]):
        found = logp(iscl.COMPoisson, 2, 1, observed=counts, dims="i", coords={"i": coords})
        assert found == pytest.approx(stats.poisson(2).logpmf(counts).sum())
    with pytest.raises(ValueError, match="coords of a parameter"):
        rates, coords = lambda: pm.Gamma("r", 1, 1, dims="i"), {"i": [0, 2, 5]}
        logp(iscl.COMPoisson, rates, 1, observed=counts, coords=coords)


def test_a_large_network_is_read_without_wide_copies():
    graph = nx.gnm_random_graph(3000, 3000, seed=0)
    logp(iscl.ERGM, [0], [ergm.edges()], observed=KARATE)
    tracemalloc.start()
    with pm.Model() as model:
        y = iscl.ERGM("y", [-7.0], [ergm.edges()], observed=graph)
    digest(model.rvs_to_values[y].data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # In bytes for each entry of the matrix. One copy as floats would take 8.
    assert peak / 3000**2 < 6


def test_times_are_not_read_in_a_hidden_unit():
    with pytest.raises(TypeError, match="times"):
        logp(iscl.COMPoisson, 1, 1, observed=pd.Series(pd.to_timedelta([1, 2], "D")))


def test_a_digest_depends_on_the_values_and_not_on_their_dtype():
    same = {digest(np.eye(3).astype(dtype)) for dtype in (bool, "int8", "int64", "float32")}
    others = [np.eye(3)[::-1], 2 * np.eye(3), np.eye(3).ravel(), np.zeros((3, 3)), np.float64(1)]
    assert len(same) == 1
    assert len(same | set(map(digest, others))) == 6
