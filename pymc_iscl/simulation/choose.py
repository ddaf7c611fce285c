"""Choose the Markov chain sampler for an energy on a support."""

import numpy as np

from pymc_iscl.energy.trace import Energy, Params
from pymc_iscl.errors import UnsupportedError
from pymc_iscl.simulation.base import Simulator
from pymc_iscl.simulation.kernels.counts import CountKernel
from pymc_iscl.simulation.kernels.hamiltonian import HamiltonianKernel
from pymc_iscl.simulation.kernels.pairwise import site_kernel
from pymc_iscl.simulation.kernels.permutations import OrderKernel
from pymc_iscl.simulation.kernels.simulator import General
from pymc_iscl.simulation.kernels.sites import SiteKernel
from pymc_iscl.supports import ContinuousSupport, Counts, Discrete, Permutations, Support


def simulator_for(
    energy: Energy,
    support: Support,
    typical: np.ndarray | None = None,
    example: Params | None = None,
) -> Simulator:
    """Self-tuning chains on phi, which record their events.

    ``typical`` is an event at which phi is positive; it sets the scale of the dispersed starts.
    ``example`` is one value of the parameters. It shows their shapes where the graph does not.
    """
    typical = np.asarray(support.interior_point if typical is None else typical)
    if example is None and all(None not in param.type.shape for param in energy.params):
        example = [np.zeros(param.type.shape, param.dtype) for param in energy.params]
    match support:
        case ContinuousSupport():
            return General(HamiltonianKernel(energy, support, typical))
        case Discrete() if example is not None:
            return General(site_kernel(energy, support, typical, example))
        case Discrete():
            return General(SiteKernel(energy, support, typical))
        case Permutations():
            return General(OrderKernel(energy, support, typical))
        case Counts():
            return General(CountKernel(energy, support, typical))
    raise UnsupportedError(
        f"There is no Markov chain sampler for {support!r}. Pass pool=, or give "
        "iscl.ExponentialFamily a simulator of your own."
    )
