"""The evolution of the merger rate with redshift."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass

import numpy as np

from popstudy.popsim.arrays import Floats
from popstudy.popsim.gw.cosmology import compute_volume_derivative_gpc3

MAX_REDSHIFT = 1.9  # of the built-in populations


@dataclass(frozen=True)
class RedshiftModel:
    """The rate R(z) = R(z_ref) ((1 + z) / (1 + z_ref))^kappa, per comoving volume and source time.

    A merger catalogue includes a fiducial model in the weights of its samples and injections, and
    records the parameters in its `statistics`.
    """

    kappa: float = 2.9
    reference_redshift: float = 0.2

    @classmethod
    def from_statistics(cls, statistics: Mapping[str, float]) -> RedshiftModel | None:
        """Return the fiducial model in a catalogue's `statistics`, or None if there is none."""
        if "kappa" not in statistics or "reference_redshift" not in statistics:
            return None
        return cls(float(statistics["kappa"]), float(statistics["reference_redshift"]))

    def to_statistics(self) -> dict[str, float]:
        """Return the entries that `from_statistics` reads."""
        return asdict(self)

    def compute_log_growth(self, redshift: Floats) -> Floats:
        """Compute ln((1 + z) / (1 + z_ref)), the derivative of ln R with respect to kappa."""
        return np.log1p(redshift) - np.log1p(self.reference_redshift)

    def compute_rate_factor(self, redshift: Floats) -> Floats:
        """Compute R(z) / R(z_ref)."""
        return ((1 + redshift) / (1 + self.reference_redshift)) ** self.kappa

    def compute_log_exposure(self, redshift: Floats) -> Floats:
        """Compute ln(mergers per observer year per unit redshift) for R(z_ref) = 1 Gpc^-3 yr^-1.

        That is ln((dVc/dz) / (1 + z) * R(z) / R(z_ref)).
        """
        kappa = self.kappa
        evolution = (kappa - 1) * np.log1p(redshift) - kappa * np.log1p(self.reference_redshift)
        return np.log(compute_volume_derivative_gpc3(redshift)) + evolution


FIDUCIAL_REDSHIFT_MODEL = RedshiftModel()
