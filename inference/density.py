"""The interface of a fitted population that can be saved and can generate mock catalogues."""

from typing import TYPE_CHECKING, Protocol

import numpy as np

from popstudy.popsim.truth import Truth

if TYPE_CHECKING:
    import xarray as xr


class Density(Protocol):
    """A fitted population. If it belongs to a clustering, it is divided into those clusters."""

    @property
    def deconvolved(self) -> bool:
        """Whether it describes true values rather than measured ones."""

    def draw(self, size: int, rng: np.random.Generator) -> Truth:
        """Draw the true values of `size` detected objects, all from one posterior draw."""

    def to_dataset(self) -> xr.Dataset:
        """Return all that `from_dataset` needs. Posterior variables start with (chain, draw)."""

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> Density:
        """Restore the density that `to_dataset` saved."""
