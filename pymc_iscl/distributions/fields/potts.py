"""The Potts model."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pytensor.tensor import TensorVariable

from pymc_iscl.arguments import whole_number
from pymc_iscl.distributions.core.family import FamilyDistribution
from pymc_iscl.distributions.core.labels import Labels, aligned, as_labels, follow, transposed
from pymc_iscl.distributions.core.observed import for_pymc, read_observed, refuse_values
from pymc_iscl.distributions.core.parameters import (
    as_float_tensor,
    current_shape,
    known_shape,
    side_by_side,
)
from pymc_iscl.distributions.fields.edges import as_edges, lattice_edges
from pymc_iscl.distributions.fields.potts_family import PottsFamily
from pymc_iscl.simulation.colouring import MAX_COLOURS


def _as_mask(mask: ArrayLike) -> np.ndarray:
    mask = np.asarray(mask)
    if not (mask.ndim and np.isin(mask, (0, 1)).all() and mask.any()):
        raise ValueError("mask must be an array of True and False, with True at each site.")
    return mask.astype(bool)


def _count_colours(name: str, present: np.ndarray) -> int:
    colours = np.unique(present)
    if len(colours) < 2 or not np.array_equal(colours, np.arange(len(colours))):
        raise ValueError(
            f"{name!r} holds the colours {colours[:12].tolist()}, so their number is unclear. "
            "Code them 0, 1, ..., and pass n_colors= if some colour does not occur."
        )
    return len(colours)


def _without_padding(eta: TensorVariable) -> TensorVariable:
    """A parameter of shape 1 stands for a scalar, and so takes no axis from the image."""
    padding = tuple(takewhile(lambda axis: current_shape(eta)[axis] == 1, range(eta.ndim - 1)))
    return eta[(0,) * len(padding)] if padding else eta


def _site_mask(
    shape: tuple[int, ...] | None,
    mask: ArrayLike | None,
    ndim: int | None,
    batch: tuple[int, ...] = (),
) -> np.ndarray:
    if mask is not None:
        sites = _as_mask(mask)
        if shape is not None and shape[-sites.ndim :] != sites.shape:
            raise ValueError(f"mask has shape {sites.shape}, but the image has shape {shape}.")
        return sites
    if shape is None:
        raise ValueError("Potts needs the size of its lattice: pass observed, shape, dims or mask.")
    if ndim is None and batch[-1:] == (1,) and len(shape) == len(batch) + 1:
        raise ValueError(
            f"Parameters for images of shape {batch} would make each row of the array of shape "
            f"{shape} an image. Drop their last axis, or pass ndim=1 if that is meant."
        )
    ndim = len(shape) - len(batch) if ndim is None else whole_number("ndim", ndim, 1)
    if not 1 <= ndim <= min(3, len(shape)):
        raise ValueError(
            f"Cannot take a lattice of {ndim} axes from an array of shape {shape}. A lattice has "
            "1 to 3 axes: pass ndim=2 for a stack of images. beta is a scalar and field has one "
            "entry for each colour, or they have leading axes with one value for each image."
        )
    return np.ones(shape[-ndim:], dtype=bool)


class Potts(FamilyDistribution):
    """Images of colours 0 to ``n_colors - 1``, in which neighbours tend to agree.

    log phi = beta * (number of equal neighbour pairs) + sum over sites of field[colour].

    Parameters
    ----------
    name : str
    beta : tensor_like
        A scalar of either sign, or (...) with one value for each image.
    n_colors : int, optional
        At most 256. By default the length of ``field``, or the number of observed colours.
    field : tensor_like, optional
        (..., n_colors). Only its differences matter, so fix one entry or their sum.
    mask : array_like of bool, optional
        True at the sites, with the shape of one image. Other entries are ignored, and drawn as 0.
    periodic : bool or sequence of bool
        Whether the lattice wraps around, for all axes or for each.
    edges : array_like, sparse matrix or networkx graph, optional
        Pairs (E, 2) or an adjacency matrix, in place of a lattice. An image is then (n_sites,).
    ndim : int, optional
        The number of axes of one image. By default, all that the parameters do not have: an
        array of three axes is one volume, and a stack of images needs ``ndim=2``. A list of
        images is several images.
    **kwargs
        As for any PyMC distribution: ``observed`` (..., *image), ``dims``, ``shape`` and so on.
    """

    def __new__(
        cls, name: str, beta: Any, n_colors: int | None = None, *args: Any, **kwargs: Any
    ) -> TensorVariable:
        observed = kwargs.get("observed")
        values, labels = read_observed(name, observed, kwargs.get("dims"))
        kwargs |= {"labels": labels[-1], "source": observed}
        if kwargs.get("mask") is not None:
            mask = transposed(kwargs["mask"], kwargs.get("dims") or getattr(observed, "dims", None))
            kwargs["mask"] = aligned(mask, labels, "mask", "the image")
        if values is not None:
            if kwargs.get("mask") is not None:
                values = np.where(_site_mask(values.shape, kwargs["mask"], None), values, 0)
            if n_colors is None and (field := args[0] if args else kwargs.get("field")) is not None:
                n_colors = as_float_tensor(field, 1).type.shape[-1]
            if n_colors is None:
                inside = _as_mask(kwargs["mask"]) if kwargs.get("mask") is not None else True
                n_colors = _count_colours(name, values[inside & ~np.isnan(values)])
            colours = range(whole_number("n_colors", n_colors, 2))
            remedy = f"With n_colors={n_colors}, code the colours 0 to {n_colors - 1}."
            refuse_values(name, values, colours, remedy)
            kwargs |= {"typical": np.nan_to_num(values), "observed": for_pymc(observed, values)}
        return super().__new__(cls, name, beta, n_colors, *args, **kwargs)

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        beta: Any,
        n_colors: int | None = None,
        field: Any = None,
        *,
        mask: ArrayLike | None = None,
        periodic: bool | Sequence[bool] = False,
        edges: Any = None,
        ndim: int | None = None,
        typical: np.ndarray | None = None,
        labels: Labels = None,
        source: Any = None,
        **kwargs: Any,
    ) -> TensorVariable:
        """The distribution outside a model. ``shape`` or ``mask`` gives the lattice.

        ``labels`` are those of the last axis of the data ``source``.
        """
        eta = as_float_tensor(follow(beta, source, "beta"))[..., None]
        if field is not None:
            colours = as_labels(range(as_float_tensor(field, 1).type.shape[-1]))
            # The coords of a model variable only name the colours.
            last = None if isinstance(field, TensorVariable) else colours
            field = as_float_tensor(follow(field, source, "field", [last]), 1)
            n_colors = field.type.shape[-1] if n_colors is None else n_colors
        n_colors = whole_number("n_colors", n_colors, 2)
        if n_colors > MAX_COLOURS:
            raise ValueError(f"Potts takes at most {MAX_COLOURS} colours, got {n_colors}.")
        if field is not None:
            if field.type.shape[-1] != n_colors:
                raise ValueError(
                    f"field needs one entry for each of the {n_colors} colours on its last axis, "
                    f"but has shape {field.type.shape}."
                )
            eta = side_by_side(eta, field[..., 1:] - field[..., :1])
        shape = known_shape(kwargs.get("shape")) if typical is None else typical.shape
        eta = _without_padding(eta)
        if edges is None:
            batch = current_shape(eta)[:-1]
            if isinstance(source, list | tuple) and shape and len(shape) > 2 and not batch:
                batch = shape[:1]
            sites = _site_mask(shape, mask, ndim, batch)
            pairs = lattice_edges(sites, periodic)
        elif mask is not None or np.any(periodic) or ndim not in (None, 1):
            raise ValueError("edges replaces the lattice, so mask, periodic and ndim do not apply.")
        else:
            pairs, n_sites, _ = as_edges(edges, shape[-1] if shape else None, labels, source)
            sites = np.ones(n_sites, dtype=bool)
        family = PottsFamily(sites, pairs, n_colors, field is not None)
        event = family.support.interior_point if typical is None else typical
        event = event.reshape(-1, *sites.shape)[0].astype(int)
        return super().dist(eta, family=family, typical=event, **kwargs)
