"""Save the pools that took Markov chains to fill, and use them again."""

from dataclasses import fields
from itertools import compress
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_iscl.errors import ISCLError, NotPreparedError, UnsupportedError
from pymc_iscl.inference.model.log_density import random_nodes
from pymc_iscl.pools.mcmc.snapshot import PoolSnapshot
from pymc_iscl.pools.moments.moments import Moments, MomentSnapshot
from pymc_iscl.supports import FiniteSupport
from pymc_iscl.supports.statistics import Statistics
from pymc_iscl.term import Term

# A file that holds only chain pools keeps the first version, so that older releases read it.
_POOLS_VERSION, _MOMENTS_VERSION = 1, 2
_PROBE_ANCHORS = 8
# The events by which an energy is recognised: their most entries, and the chains that find them.
_PROBE_ENTRIES, _PROBE_CHAINS, _PROBE_RECORDS, _PROBE_SWEEPS = 2**20, 128, 16, 4

type Snapshot = PoolSnapshot | MomentSnapshot


def _terms(model: pm.Model) -> dict[str, Term]:
    """The terms that chains may serve. One without a name is known by its position."""
    terms = {
        node.outputs[1].name or f"term {index}": term.pooled
        for index, node in enumerate(random_nodes(model))
        if (term := node.op.term).needs_chains
        # Chains also stand in for an exact sum that is slow.
        or (term.pool is None and (term.family or isinstance(term.support, FiniteSupport)))
    }
    if not terms:
        raise UnsupportedError(
            "No pool of this model comes from Markov chains. Sums and lattices are rebuilt in "
            "seconds, so there is nothing to save or load."
        )
    return terms


def _description(term: Term) -> str:
    if term.family is None:
        return f"parameters {[p.type.ndim for p in term.energy.params]} on {term.support!r}"
    if isinstance(term.value_support, Statistics) and not term.family.settings:
        raise UnsupportedError(
            "A pool from your own simulator cannot be saved, because nothing could tell later "
            "whether the simulator is still the same."
        )
    return (
        f"{', '.join(term.family.names)} on {term.value_support!r} {term.family.settings}".strip()
    )


def _fingerprint(term: Term, values: np.ndarray, anchors: list[np.ndarray]) -> np.ndarray:
    """Numbers that another energy would not give at these values and parameters."""
    if term.family is None:
        return term.energy.evaluate(values[None], [p[:_PROBE_ANCHORS] for p in anchors]).ravel()
    extremes = [e.record for e in term.family.extremes(np.random.default_rng(0)) if e.multiplicity]
    return np.vstack([term.reduce(values), *extremes]).ravel()


def _probes(term: Term, snapshot: Snapshot) -> np.ndarray:
    """Values from all over the pool's range, and from the corners of the space."""
    rng, simulator = np.random.default_rng(0), term.simulator_at([a[0] for a in snapshot.anchors])
    to_values = term.family.to_values if term.family else np.array
    most = _PROBE_ENTRIES // to_values(snapshot.events[:1]).size
    chosen = rng.integers(len(snapshot.anchors[0]), size=np.clip(most, 1, _PROBE_CHAINS))
    events, params = snapshot.events[:4], [anchors[chosen] for anchors in snapshot.anchors]
    states = simulator.start([events[i % len(events)] for i in range(len(chosen))])
    for seed in range(np.clip(most // len(chosen), 1, _PROBE_RECORDS)):
        states, records = simulator.run(states, params, 1, _PROBE_SWEEPS, seed, True)
        stayed = np.isfinite(records).reshape(len(states), -1).all(1)
        events += compress(simulator.events(states), stayed)
    corners = [] if term.family else simulator.extremes(rng)
    return to_values(events + [corner.event for corner in corners])


def _as_dataset(name: str, term: Term, snapshot: Snapshot) -> xr.Dataset:
    values, arrays = _probes(term, snapshot), {"centre": snapshot.centre}
    attrs: dict[str, Any] = {"term": name, "energy": _description(term), "kind": snapshot.kind}
    if isinstance(snapshot, PoolSnapshot):
        arrays |= {"points": snapshot.points, "chain_of": snapshot.chain_of}
        attrs["effort"] = snapshot.effort
    else:
        for row, moments in enumerate(snapshot.moments):
            arrays |= {f"{key}_of_row_{row}": value for key, value in vars(moments).items()}
    arrays |= {"values": values, "fingerprint": _fingerprint(term, values, snapshot.anchors)}
    arrays |= {f"anchors_{index}": anchors for index, anchors in enumerate(snapshot.anchors)}
    dataset = xr.Dataset(
        {key: ([f"{key}_{k}" for k in range(np.ndim(a))], a) for key, a in arrays.items()},
        attrs=attrs,
    )
    for key in {"chain_of", "values"} & arrays.keys():
        dataset[key].encoding["zlib"] = True
    return dataset


def _unpacked(arrays: dict, attrs: dict, anchors: list[np.ndarray], events: list) -> Snapshot:
    centre, kind = arrays["centre"], attrs["kind"]
    if "points" in arrays:
        points, chain_of, effort = arrays["points"], arrays["chain_of"], float(attrs["effort"])
        return PoolSnapshot(anchors, points, chain_of, centre, effort, kind, events)
    rows = range(sum(key.startswith("natural") for key in arrays))
    moments = [Moments(*(arrays[f"{f.name}_of_row_{r}"] for f in fields(Moments))) for r in rows]
    return MomentSnapshot(moments, anchors, centre, events, kind)


def _as_snapshot(name: str, term: Term, saved: xr.DataTree) -> Snapshot:
    arrays = {key: array.values for key, array in saved.data_vars.items()}
    anchors = [arrays[f"anchors_{k}"] for k in range(sum("anchors" in key for key in arrays))]
    problem = f"it was made for {saved.attrs['energy']}, not for {_description(term)}"
    if saved.attrs["energy"] == _description(term):
        problem = "log phi or the statistics differ at its points"
        cores = zip(anchors, term.energy.params, strict=True)
        if all(param.type.is_super(param.type.clone(shape=a.shape[1:])) for a, param in cores):
            found, expected = _fingerprint(term, arrays["values"], anchors), arrays["fingerprint"]
            if found.shape == expected.shape and np.allclose(found, expected, 1e-9, 1e-12, True):
                return _unpacked(arrays, saved.attrs, anchors, term.events(arrays["values"]))
    raise ISCLError(
        f"The saved pool of {name!r} belongs to another energy: {problem}. Priors and data may "
        "change, but not the energy or its sample space. Sample without load_pools."
    )


def save_pools(path: str | PathLike, *, model: pm.Model | None = None) -> None:
    """Write the model's MCMC pools and moments to a netCDF file, as its last run left them.

    That run may be `sample`, `prepare` or `fit`, also one that was interrupted or that failed.
    An earlier file stays whole until the new one is.
    """
    terms = _terms(pm.modelcontext(model))
    snapshots = {name: last for name, term in terms.items() if (last := term.snapshots.latest)}
    if not snapshots and not any(term.needs_chains for term in terms.values()):
        raise UnsupportedError(
            "This model's Z has an exact sum, and no run has used Markov chains in its place, so "
            "there is nothing to save."
        )
    if not snapshots:
        raise NotPreparedError(
            "The model has no pool yet. Call iscl.sample, iscl.prepare or iscl.fit first."
        )
    has_moments = any(isinstance(each, MomentSnapshot) for each in snapshots.values())
    version = _MOMENTS_VERSION if has_moments else _POOLS_VERSION
    groups: dict[str, Any] = {"/": xr.Dataset(attrs={"format_version": version})}
    for index, (name, snapshot) in enumerate(snapshots.items()):
        groups[f"pool_{index}"] = _as_dataset(name, terms[name], snapshot)
    target = Path(path).expanduser().resolve()
    with TemporaryDirectory(dir=target.parent) as folder:
        xr.DataTree.from_dict(groups).to_netcdf(draft := Path(folder, "pools"), engine="h5netcdf")
        draft.replace(target)


def load_pools(path: str | PathLike, *, model: pm.Model | None = None) -> None:
    """Let later runs on this model start from the pools that `save_pools` wrote.

    The priors and the data may differ. A run takes the saved points that lie in its posterior,
    and simulates more only if its error needs them. Pools are matched to variables by name.

    Raises
    ------
    ISCLError
        If a pool was made for another energy, or the file is of another format.
    """
    terms = _terms(pm.modelcontext(model))
    try:
        tree = xr.load_datatree(path, engine="h5netcdf")
    except OSError as error:
        if error.errno:  # The system's own, such as a missing file, which it names.
            raise
        raise ISCLError(
            f"{path} is damaged, or is no netCDF file ({error}). Pass a file from iscl.save_pools."
        ) from error
    if (version := tree.attrs.get("format_version")) not in (_POOLS_VERSION, _MOMENTS_VERSION):
        raise ISCLError(
            f"{path} is not a file of pools that this release can read: its format version is "
            f"{version}, not 1 or 2. Pass a file from iscl.save_pools, or upgrade."
        )
    saved = {group.attrs["term"]: group for group in tree.children.values()}
    if not saved.keys() & terms.keys():
        raise ISCLError(
            f"The file has pools for {list(saved)}, but the model needs them for {list(terms)}. "
            "Give the variables the same names."
        )
    shared = {name: term for name, term in terms.items() if name in saved}
    snapshots = {term: _as_snapshot(name, term, saved[name]) for name, term in shared.items()}
    for term, snapshot in snapshots.items():
        term.snapshots.latest = term.snapshots.offered = snapshot
