"""A radio survey's parameters, and the radiometer equation."""

from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from popstudy.popsim.arrays import Bools, Floats
from popstudy.popsim.pulsars.electrons import SCATTERING_INDEX


class Survey(BaseModel):
    """A survey's area and sensitivity. The defaults are those of the Parkes multibeam survey."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    longitude_from_deg: float = Field(default=260, ge=-180, le=360, description="Western bound.")
    longitude_to_deg: float = Field(default=50, ge=-180, le=360, description="If equal: all.")
    min_abs_latitude_deg: float = Field(default=0, ge=0, lt=90)
    max_abs_latitude_deg: float = Field(default=5, gt=0, le=90)
    frequency_mhz: float = Field(default=1374, gt=0)
    bandwidth_mhz: float = Field(default=288, gt=0)
    channel_mhz: float = Field(default=3, ge=0, description="0 for coherent dedispersion.")
    polarisations: int = Field(default=2, ge=1, le=2)
    integration_s: float = Field(default=2100, gt=0)
    min_rotations: float = Field(default=10, ge=1, description="Required in one pointing.")
    sampling_s: float = Field(default=250e-6, ge=0)
    gain_k_per_jy: float = Field(default=0.735, gt=0)
    receiver_k: float = Field(default=21, ge=0)
    loss_factor: float = Field(default=1.25, gt=0)
    signal_to_noise: float = Field(default=9, gt=0)

    @model_validator(mode="after")
    def _validate_area(self) -> Self:
        if self.min_abs_latitude_deg >= self.max_abs_latitude_deg:
            raise ValueError(
                f"min_abs_latitude_deg = {self.min_abs_latitude_deg:g} must be below "
                f"max_abs_latitude_deg = {self.max_abs_latitude_deg:g}"
            )
        return self

    @property
    def max_period_s(self) -> float:
        """The longest period that completes `min_rotations` in one pointing."""
        return self.integration_s / self.min_rotations

    def contains(self, longitude_deg: Floats, latitude_deg: Floats) -> Bools:
        """Return whether each direction is in the survey's area."""
        span_deg = (self.longitude_to_deg - self.longitude_from_deg) % 360 or 360
        turns = (longitude_deg - self.longitude_from_deg) / 360
        abs_latitude = np.abs(latitude_deg)
        return (
            (turns - np.floor(turns) <= span_deg / 360)
            & (abs_latitude >= self.min_abs_latitude_deg)
            & (abs_latitude <= self.max_abs_latitude_deg)
        )

    def compute_sky_temperature_k(self, longitude_deg: Floats, latitude_deg: Floats) -> Floats:
        """Evaluate a fit to the 408 MHz map of Haslam et al., for longitudes from -180 to 180."""
        ridge = (1 + (longitude_deg / 38.8) ** 2) * (1 + (latitude_deg / 3.25) ** 2)
        return (22.1 + 381 / ridge) * (self.frequency_mhz / 408) ** -2.6

    def compute_observed_width_s(
        self, width_s: Floats, dm: Floats, scattering_s_at_1ghz: Floats
    ) -> Floats:
        """Compute the pulse width after sampling, dispersion within a channel, and scattering."""
        dispersion_s = 8.3e3 * dm * self.channel_mhz / self.frequency_mhz**3
        scattering_s = scattering_s_at_1ghz * (self.frequency_mhz / 1000) ** SCATTERING_INDEX
        return np.sqrt(width_s**2 + self.sampling_s**2 + dispersion_s**2 + scattering_s**2)

    def compute_min_flux_mjy(self, duty_cycle: Floats, sky_k: Floats) -> Floats:
        """Compute the flux limit at the beam's centre, for an observed duty cycle W / P below 1.

        S_min = beta (S/N) (T_receiver + T_sky) / (G sqrt(n_pol t bandwidth)) sqrt(W / (P - W))
        """
        samples = self.polarisations * self.integration_s * self.bandwidth_mhz * 1e6
        noise_mjy = 1e3 * (self.receiver_k + sky_k) / (self.gain_k_per_jy * np.sqrt(samples))
        threshold = self.loss_factor * self.signal_to_noise
        return threshold * noise_mjy * np.sqrt(duty_cycle / (1 - duty_cycle))
