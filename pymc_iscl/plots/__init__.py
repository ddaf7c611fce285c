"""Plots. Matplotlib is imported on first use."""

from pymc_iscl.plots.diagnostics import plot_coverage, plot_errors
from pymc_iscl.plots.forest import plot_estimates
from pymc_iscl.plots.grid import plot_grid

__all__ = ["plot_coverage", "plot_errors", "plot_estimates", "plot_grid"]
