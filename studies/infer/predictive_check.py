"""Prior- and posterior-predictive checks of the real catalogue's summaries."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.covariance import LedoitWolf
from sklearn.neighbors import NearestNeighbors

from popstudy.popsim.arrays import Floats
from popstudy.studies.infer.compression import Compression, Standardiser
from popstudy.studies.infer.simulator import Simulations

NEIGHBOUR_COUNT = 3
MAX_REFERENCE_SIMULATIONS = 5000  # whose neighbour distances are computed
SIGNIFICANCE = 0.05
MIN_REPLICAS = 19  # fewer cannot give a p-value of 0.05


@dataclass(frozen=True, kw_only=True, eq=False)
class PredictiveCheck:
    """The real catalogue against the prior's simulations and the posterior's replicas."""

    outside: bool
    p_value: float  # NaN if too few replicas gave a catalogue
    replicas: Simulations
    discrepancies: pd.DataFrame  # with the columns summary, real, low, high and sigmas

    @property
    def is_rejected(self) -> bool:
        """Whether the replicas differ significantly from the real catalogue, or nearly all fail."""
        return not self.p_value > SIGNIFICANCE

    @property
    def has_min_p_value(self) -> bool:
        """Whether the real catalogue is more extreme than every replica."""
        return self.p_value * (len(self.replicas.summaries) + 1) < 1.5


def run_predictive_check(
    summaries: Mapping[str, float],
    simulations: Simulations,
    replicas: Simulations,
    compression: Compression,
) -> PredictiveCheck:
    """Compare the real catalogue's `summaries` with those of `simulations` and `replicas`."""
    real = np.array(list(summaries.values()))
    p_value, table = np.nan, pd.DataFrame(columns=["summary", "real", "low", "high", "sigmas"])
    if len(replicas.summaries) >= MIN_REPLICAS:
        p_value = compute_predictive_p_value(real, replicas.summaries, compression)
        low, high = np.quantile(replicas.summaries, [0.05, 0.95], axis=0)
        sigmas = Standardiser.fit(replicas.summaries).compute_z_scores(real)
        columns = [list(summaries), real, low, high, sigmas]
        table = pd.DataFrame(dict(zip(table, columns, strict=True)))
    return PredictiveCheck(
        outside=is_outlier(real, simulations.summaries, compression),
        p_value=p_value,
        replicas=replicas,
        discrepancies=table.sort_values("sigmas", key=abs, ascending=False, ignore_index=True),
    )


def is_outlier(real: Floats, simulated: Floats, compression: Compression) -> bool:
    """Return whether `real` is farther from its nearest simulations than any simulation is.

    The distance is the mean over the neighbours, in units of the scatter at fixed parameters.
    """
    points = compression.whiten(simulated)
    search = NearestNeighbors().fit(points)
    distance = search.kneighbors(compression.whiten(real[None]), NEIGHBOUR_COUNT)[0].mean()
    reference = search.kneighbors(points[:MAX_REFERENCE_SIMULATIONS], NEIGHBOUR_COUNT + 1)[0]
    return bool(distance > reference[:, 1:].mean(axis=1).max())  # column 0 is the point itself


def compute_predictive_p_value(real: Floats, replicas: Floats, compression: Compression) -> float:
    """Compute the fraction of catalogues, `real` included, that are at least as extreme as `real`.

    Three discrepancies are used: in all summaries jointly, in any single summary, and in the
    informative components, which reveal a catalogue just beyond the prior's range. A catalogue's
    statistic is its highest rank among the three. The real catalogue and the replicas are treated
    exchangeably, so the p-value needs no multiple-testing correction.
    """
    table = np.vstack([real, replicas])
    # Normal scores keep a few outlying replicas from masking a discrepancy in many summaries.
    normal_scores = stats.norm.ppf(stats.rankdata(table, axis=0) / (len(table) + 1))
    discrepancies = [
        _compute_mahalanobis(normal_scores),
        abs(Standardiser.fit(table).transform(table)).max(axis=1),
        _compute_mahalanobis(compression.whiten(table)[:, : compression.informative_count]),
    ]
    ranks = stats.rankdata(discrepancies, axis=1)
    statistic = ranks.max(axis=0) + ranks.mean(axis=0) / (4 * len(table))  # the mean breaks ties
    return float(np.mean(statistic >= statistic[0]))


def _compute_mahalanobis(table: Floats) -> Floats:
    """Compute squared distances under a shrinkage covariance, since columns may outnumber rows."""
    scaled = table / np.where(np.ptp(table, axis=0) > 0, table.std(axis=0), 1)
    return LedoitWolf().fit(scaled).mahalanobis(scaled)
