"""Cover the mass of the target densities with a few ellipsoids, one for each peak."""

import numpy as np

from pymc_iscl.pools.base import Targets, log_sum
from pymc_iscl.pools.quadrature import landmarks, rules
from pymc_iscl.pools.quadrature.ellipsoids import Ellipsoids, locate, scout_count
from pymc_iscl.pools.quadrature.frames import Frames, chart_data

_MAX_ELLIPSOIDS, _RIDGE_ELLIPSOIDS = 12, 5
_MAX_PAIRS = 64
_MAX_DATA = 16384
_STARTS = 16
# A point is an unresolved peak if log phi falls by _DROP, on both sides, within _PROBE of the
# local scale of the design. For a Gaussian of the design's own scale the fall is 0.008.
_PROBE, _DROP = 0.125, 0.3
# Or if it is high, far from every ellipsoid, and a cell there holds this many central cells' mass.
_CROWDING = 4.0


def sample_pairs(targets: Targets, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Anchors and rows (B,) that stand for all: every anchor, and the rows with extreme values."""
    n_anchors, n_rows = targets.shape
    if n_anchors * n_rows <= _MAX_PAIRS:
        return np.divmod(np.arange(n_anchors * n_rows), n_rows)
    columns = np.hstack([param[0].reshape(n_rows, -1) for param in targets.params])
    extremes = np.unique([columns.argmin(0), columns.argmax(0)])[: _MAX_PAIRS // 2]
    rows = np.concatenate([extremes, rng.integers(n_rows, size=max(_MAX_PAIRS, n_anchors))])
    return np.arange(len(rows)) % n_anchors, rows


def _decorrelated(ellipsoid: Ellipsoids) -> Ellipsoids:
    """Drop weak correlations: tails along the axes stay on the axes of the design."""
    scales = ellipsoid.scales
    correlated = np.abs(np.tril(ellipsoid.roots / scales[..., None], -1)).max() > 0.3
    return ellipsoid if correlated else Ellipsoids.upright(ellipsoid.centres, scales)


def _spanning_ellipsoid(
    targets: Targets, frames: Frames, typical: Ellipsoids, rng: np.random.Generator
) -> Ellipsoids:
    """One ellipsoid for all the targets: their own scatter, plus that of their centres."""
    if targets.shape == (1, 1):
        return typical
    anchors, rows = sample_pairs(targets, rng)
    ellipsoids = locate(
        lambda w, which: frames.log_density(targets, w, anchors[which], rows[which]),
        typical[np.zeros(len(rows), dtype=int)],
        rng,
        max_steps=12,
    )
    # Relative to the median, so that a few very wide targets do not set the scale.
    centre = np.median(ellipsoids.centres, axis=0)
    offsets = ellipsoids.centres - centre
    scatters = ellipsoids.roots @ ellipsoids.roots.mT + offsets[:, :, None] * offsets[:, None, :]
    sizes = np.trace(scatters, axis1=1, axis2=2)
    scatter = (scatters / sizes[:, None, None]).mean(0) * np.median(sizes)
    return Ellipsoids(
        centre[None], np.linalg.cholesky(scatter + 1e-12 * np.diag(np.diag(scatter)))[None]
    )


def _summits_of_parts(
    targets: Targets, frames: Frames, main: Ellipsoids, row: int, rng: np.random.Generator
) -> np.ndarray:
    """The peaks (n, d) of each part of one row's phi, climbed with the other parts left out."""
    if (parts := landmarks.components(targets.energy)) is None:
        return main.centres[:0]
    params, support = [p[0, row] for p in targets.params], frames.support

    def log_density(w: np.ndarray, which: np.ndarray) -> np.ndarray:
        x, log_jacobian = frames.place(w, frames.of_row[[row]])
        values = parts(x.reshape(-1, *support.shape), *params)[0].reshape(*w.shape[:2], -1)
        return values[np.arange(len(w)), :, which] + log_jacobian

    n_parts = parts(support.interior_point[None], *params)[0].shape[1]
    return locate(log_density, main[[0] * min(n_parts, _STARTS)], rng, max_steps=60).centres


def _candidates(
    targets: Targets, frames: Frames, main: Ellipsoids, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Points (n, d) at which a peak may stand, and their rows."""
    support, (_, n_rows) = frames.support, targets.shape
    dimension = support.dimension
    chosen = rng.permutation(len(targets.data))[: _MAX_DATA // dimension]
    points, rows = [targets.data[chosen]], [targets.data_rows[chosen]]
    some_rows = rng.choice(n_rows, _STARTS)
    # A narrow peak often stands at the value of a location parameter, or of a constant.
    for values in [*targets.at(0, some_rows), landmarks.constants(targets.energy)]:
        if values.shape[1:] == support.shape:
            valid = support.contains(values)
            points.append(values[valid])
            rows.append(np.resize(some_rows, len(values))[valid])
    x, x_rows = np.concatenate(points), np.concatenate(rows)
    inside = chart_data(support, x)[1]

    # Hill climbs from afar, and from all over the chart, find modes that hold no data.
    directions = rng.standard_normal((_STARTS, dimension))
    directions[1::2] = -directions[::2]
    radii = np.repeat(np.geomspace(4, 1e5, _STARTS // 4), 2)[:, None]
    afar = main.place(radii * directions[: _STARTS // 2] / rules.length(directions[:8])[:, None])[0]
    frame = frames.of_row[some_rows[_STARTS // 2 :]]
    all_over = (1.5 * directions[_STARTS // 2 :] - frames.origins[frame]) / frames.scales[frame]
    starts = np.vstack([afar, all_over])
    climbed = locate(
        lambda w, which: frames.log_density(targets, w, 0, some_rows[which]),
        Ellipsoids.upright(starts, rules.length(starts - main.centres)[:, None] / 16 + 1e-3),
        rng,
        max_steps=30,
    )
    summits = _summits_of_parts(targets, frames, main, some_rows[0], rng)
    w = np.vstack([frames.coordinates(x[inside], x_rows[inside]), climbed.centres, summits])
    return w, np.r_[x_rows[inside], some_rows, np.full(len(summits), some_rows[0])]


def _local_roots(ellipsoids: Ellipsoids, w: np.ndarray) -> np.ndarray:
    """The axes (n, d, d) of a cell of the finest of the designs, at each point."""
    coarseness = np.hypot(1.0, ellipsoids.standardise(w) / 2)
    finest = (ellipsoids.log_volumes[:, None] + np.log(coarseness).sum(-1)).argmin(0)
    return ellipsoids.roots[finest] * coarseness[finest, np.arange(len(w)), None, :]


def _falls(
    targets: Targets, frames: Frames, w: np.ndarray, rows: np.ndarray, axes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The log density at w (n,), and its lesser fall (n, d) along each column of ``axes``."""
    moves = np.concatenate([0 * w[:, None], axes.mT, -axes.mT], axis=1)
    values = frames.log_density(targets, w[:, None] + moves, 0, rows)
    return values[:, 0], values[:, :1] - np.maximum(*np.hsplit(values[:, 1:], 2))


def _peak_ellipsoid(
    targets: Targets,
    frames: Frames,
    w: np.ndarray,
    row: int,
    coarse: np.ndarray,
    rng: np.random.Generator,
) -> Ellipsoids:
    """The ellipsoid of the peak at w, where the design so far has the axes ``coarse``."""
    zooms = 2.0 ** np.arange(-44, 3)
    rows, repeated = np.full(len(zooms), row), np.tile(w, (len(zooms), 1))
    fallen = _falls(targets, frames, repeated, rows, zooms[:, None, None] * coarse)[1] >= _DROP / 2
    fallen[-1] = True
    probed = Ellipsoids(w[None], (coarse * zooms[fallen.argmax(0)])[None])
    fitted = locate(lambda w, _: frames.log_density(targets, w, 0, rows[:1]), probed, rng, 12)
    # A low peak on a broad background lets the fit slide off, and widen to that background.
    stayed = fitted.log_volumes[0] < probed.log_volumes[0] + np.log(8) * len(w)
    return fitted if stayed and rules.length(fitted.standardise(w[None]))[0, 0] < 8 else probed


def _around_ridge(ellipsoids: Ellipsoids) -> Ellipsoids:
    """One ellipsoid around a string of peaks, which is a curved ridge; and any far finer ones."""
    centre = ellipsoids.centres.mean(0)
    offsets = ellipsoids.centres - centre
    scatter = offsets.T @ offsets / len(ellipsoids) + (ellipsoids.roots @ ellipsoids.roots.mT).mean(
        0
    )
    whole = _decorrelated(Ellipsoids(centre[None], np.linalg.cholesky(scatter)[None]))
    return (
        whole + ellipsoids[ellipsoids.log_volumes < whole.log_volumes - len(centre) * np.log(300)]
    )


def _log_mass(
    targets: Targets,
    frames: Frames,
    ellipsoid: Ellipsoids,
    rows: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """A rough log integral of each row's density over the surroundings of one ellipsoid."""
    dimension = frames.support.dimension
    v = rules.Johnson().points(scout_count(dimension), dimension, rng)
    distinct, inverse = np.unique(rows, return_inverse=True)
    terms = frames.log_density(
        targets, ellipsoid.place(v)[0], 0, distinct
    ) - rules.Johnson().log_density(v)
    terms = np.nan_to_num(terms, nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
    return (log_sum(terms) + ellipsoid.log_volumes[0] - np.log(len(v)))[inverse]


@np.errstate(all="ignore")
def find_peaks(
    targets: Targets, frames: Frames, typical: Ellipsoids, rng: np.random.Generator
) -> Ellipsoids:
    """Ellipsoids in frame coordinates: one for the bulk, then one per peak that it would miss."""
    ellipsoids = _decorrelated(_spanning_ellipsoid(targets, frames, typical, rng))
    w, rows = _candidates(targets, frames, ellipsoids, rng)
    dimension = w.shape[1]
    log_z = _log_mass(targets, frames, typical, rows, rng)
    for _ in range(_MAX_ELLIPSOIDS - 1):
        cells = _local_roots(ellipsoids, w)
        log_density, falls = _falls(targets, frames, w, rows, _PROBE * cells)
        # The height is 0 at the centre of a Gaussian that the typical ellipsoid fits.
        log_height = log_density - log_z + typical.log_volumes + dimension * np.log(2 * np.pi) / 2
        log_mass = log_height + Ellipsoids(w, cells).log_volumes - ellipsoids.log_volumes[0]
        # On a narrow ridge every point is sharp across it; only a summit needs its own design.
        sharp = (falls > _DROP).all(1) & (log_mass > np.log(1e-6 / targets.n_observations))
        afar = rules.length(ellipsoids.standardise(w)).min(0) > 3
        crowded = afar & (log_height > -3) & (log_mass > np.log(_CROWDING))
        missed = np.flatnonzero((sharp | crowded) & np.isfinite(log_mass))
        if not missed.size:
            break
        best = missed[log_density[missed].argmax()]
        peak = _decorrelated(
            _peak_ellipsoid(targets, frames, w[best], rows[best], cells[best], rng)
        )
        ellipsoids, w, rows = ellipsoids + peak, w[missed], rows[missed]
        log_z = np.maximum(log_z[missed], _log_mass(targets, frames, peak, rows, rng))
    return (
        _around_ridge(ellipsoids)
        if dimension > 1 and len(ellipsoids) > _RIDGE_ELLIPSOIDS
        else ellipsoids
    )
