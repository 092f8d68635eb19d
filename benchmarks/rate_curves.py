"""How often binned-gp's rate curves, correlations and kappa cover the truth, on `mergers` mocks.

    python -m benchmarks.rate_curves bands SIZE REPLICATES
    python -m benchmarks.rate_curves correlation SIZE REPLICATES [CHI_EFF_SLOPE]
    python -m benchmarks.rate_curves parametric SIZE REPLICATES [CHI_EFF_SLOPE]
    python -m benchmarks.rate_curves kappa SIZE REPLICATES [KAPPA]

A fit takes 2 to 8 CPU seconds. The summary so far is printed after each.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from popstudy.clustering.methods.binned import fit_binned_gp
from popstudy.inference.hierarchical.method import fit_hierarchical
from popstudy.inference.rates.curves import compute_marginal, compute_rate
from popstudy.inference.sampling.backend import pt
from popstudy.popsim.gw.mass_models import tabulate_mass_distribution
from popstudy.popsim.gw.mergers import simulate_mergers

FIRST_SEED = 1000  # lower seeds were used to choose the model


def assess_bands(rng: np.random.Generator, size: int) -> dict[str, float]:
    """Return the fraction of occupied bins of dR/dm1 whose 90% band covers the truth."""
    catalogue = simulate_mergers(rng, size=size)
    assert catalogue.truth is not None and catalogue.truth.points is not None
    true_rate, result = float(catalogue.truth.parameters["rate"]), fit_binned_gp(catalogue, rng)
    curve = compute_marginal(result.density, "m1")
    edges = np.append(curve["m1_low"], curve["m1_high"][-1])
    ln_m1 = np.linspace(np.log(edges[:-1]), np.log(edges[1:]), 200)
    probabilities = np.trapezoid(
        tabulate_mass_distribution().compute_primary_density(ln_m1), ln_m1, axis=0
    )
    occupied = np.histogram(np.exp(catalogue.truth.points[:, 0]), edges)[0] > 0
    covered = _is_covered(curve.values, true_rate * probabilities / np.diff(edges))
    return {
        "bins covered": covered[occupied].mean(),
        "total covered": _is_covered(compute_rate(result.density), true_rate),
        "converged": result.converged,
        "clusters": result.n_clusters,
    }


def assess_correlation(rng: np.random.Generator, size: int, slope: float = 0.0) -> dict[str, float]:
    """Return whether a correlation of q with chi_eff is detected, and whether it is covered."""
    catalogue = simulate_mergers(rng, size=size, columns=["q", "chi_eff"], chi_eff_slope=slope)
    assert catalogue.truth is not None
    ln_m1, ln_m2 = np.meshgrid(*[np.linspace(np.log(5), np.log(100), 600)] * 2)
    weights = tabulate_mass_distribution().compute_density(ln_m1, ln_m2).ravel()
    signal_sd = slope * np.sqrt(np.cov(np.exp(ln_m2 - ln_m1).ravel(), aweights=weights))
    truth = signal_sd / np.hypot(signal_sd, float(catalogue.truth.parameters["chi_eff_sd"]))
    result = fit_binned_gp(catalogue, rng)
    assert result.estimates is not None
    draws = result.estimates.draws["correlation_q_chi_eff"]
    return {
        "truth": truth,
        "median": np.median(draws),
        "covered": _is_covered(draws, truth),
        "detected": not _is_covered(draws, 0),
        "converged": result.converged,
    }


def compute_tilted_spins(
    q: Any,
    chi_eff: Any,
    *,
    beta: Any = "uniform(-2, 12)",
    mean: Any = "uniform(-0.3, 0.3)",
    slope: Any = "uniform(-1.5, 1.5)",
    sd: Any = "uniform(0.03, 0.4)",
) -> Any:
    """Return the log-density of a power law in q, and normal spins with a mean linear in q."""
    return beta * pt.log(q) - ((chi_eff - mean - slope * (q - 1)) / sd) ** 2 / 2


def assess_parametric(rng: np.random.Generator, size: int, slope: float = 0.0) -> dict[str, float]:
    """Estimate the slope of chi_eff in q with `hierarchical`, on the same catalogues."""
    catalogue = simulate_mergers(rng, size=size, columns=["q", "chi_eff"], chi_eff_slope=slope)
    result = fit_hierarchical(catalogue, rng, population=compute_tilted_spins, draws=400)
    draws = result.draws["slope"]
    return {
        "median": np.median(draws),
        "covered": _is_covered(draws, slope),
        "converged": result.converged,
    }


def assess_kappa(rng: np.random.Generator, size: int, truth: float = 2.9) -> dict[str, float]:
    """Estimate kappa from bins in m1 and redshift, and return whether it is covered."""
    result = fit_binned_gp(
        simulate_mergers(rng, size=size, columns=["m1", "redshift"], kappa=truth), rng
    )
    assert result.estimates is not None
    draws = result.estimates.draws["kappa"]
    return {
        "median": np.median(draws),
        "deviation": draws.std(),
        "covered": _is_covered(draws, truth),
        "converged": result.converged,
    }


def _is_covered(draws: np.ndarray, truth: float | np.ndarray) -> np.ndarray:
    low, high = np.quantile(draws, [0.05, 0.95], axis=0)
    return (low <= truth) & (truth <= high)


def main(name: str, size: str, replicates: str, *values: str) -> None:
    """Print each measure's mean over the replicates, with its standard error."""
    trials: dict[str, Callable[..., dict[str, float]]] = {
        "bands": assess_bands,
        "correlation": assess_correlation,
        "parametric": assess_parametric,
        "kappa": assess_kappa,
    }
    rows = []
    for seed in range(FIRST_SEED, FIRST_SEED + int(replicates)):
        row = trials[name](np.random.default_rng(seed), int(size), *map(float, values))
        rows.append([float(value) for value in row.values()])
        means, errors = np.mean(rows, axis=0), np.std(rows, axis=0) / max(len(rows) - 1, 1) ** 0.5
        parts = zip(row, means, errors, strict=True)
        print(
            len(rows), *(f"{key} {mean:.3f} ± {error:.3f}" for key, mean, error in parts), sep="; "
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
