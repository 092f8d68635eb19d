"""The distribution of birth periods and magnetic fields."""

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from popstudy.popsim.arrays import Floats

# Normal distributions are truncated at this many sigmas, which excludes a probability of 1e-15.
MAX_DEVIATE = 8.0


class BirthDistribution(BaseModel):
    """A birth population: a normal period truncated at zero, and a log-normal field."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: str = Field(default="pulsars", min_length=1)
    share: float = Field(default=1, gt=0, description="Relative birth rate.")
    period_mean_s: float = Field(default=0.3, gt=0, le=100)
    period_sd_s: float = Field(default=0.15, ge=0, le=100)
    log_field_mean: float = Field(default=12.65, ge=7, le=16, description="log10 G, equatorial.")
    log_field_sd: float = Field(default=0.55, ge=0, le=2)

    @property
    def period_range_s(self) -> tuple[float, float]:
        """The effective support of the birth period."""
        half_width = MAX_DEVIATE * self.period_sd_s
        return max(self.period_mean_s - half_width, 1e-12), self.period_mean_s + half_width

    def draw_periods_s(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw the birth periods of `count` pulsars."""
        periods = rng.normal(self.period_mean_s, self.period_sd_s, count)
        while len(negative := np.flatnonzero(periods <= 0)):
            periods[negative] = rng.normal(self.period_mean_s, self.period_sd_s, len(negative))
        return periods

    def compute_field_gauss(self, deviate: Floats) -> Floats:
        """Convert a standard normal deviate to a birth field."""
        return np.exp(np.log(10) * (self.log_field_mean + self.log_field_sd * deviate))
