"""Monte Carlo p-values with early stopping (Besag & Clifford 1991)."""

from collections.abc import Iterable


def should_stop(exceedance_count: int, max_exceedances: int) -> bool:
    """Return whether enough simulations have reached the statistic to show that p is large."""
    return exceedance_count >= max_exceedances


def compute_sequential_p_value(exceedances: Iterable[bool], *, max_exceedances: int) -> float:
    """Return a valid p-value from flags of whether each null simulation reaches the statistic.

    The flags are consumed lazily. If exceedance h = `max_exceedances` occurs at simulation n, the
    test stops with p = h / n. If all n simulations give only g < h, then p = (g + 1) / (n + 1).
    """
    exceedance_count = simulation_count = 0
    for simulation_count, exceeds in enumerate(exceedances, start=1):
        exceedance_count += bool(exceeds)
        if should_stop(exceedance_count, max_exceedances):
            return exceedance_count / simulation_count
    return (exceedance_count + 1) / (simulation_count + 1)
