"""A fitted Gaussian mixture, from which mock catalogues are drawn."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from popstudy.clustering.result import make_cluster_names
from popstudy.inference.mixture.model import Mixture
from popstudy.popsim.arrays import Floats, Ints
from popstudy.popsim.truth import Truth

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False)
class Partition:
    """Component k belongs to cluster near[k], or to far[k] where normals[k] . x > offsets[k].

    Current methods keep components intact, with near == far. Stored fits may have cut planes.
    """

    near: Ints  # (component,)
    far: Ints  # (component,)
    normals: Floats  # (component, coordinate)
    offsets: Floats  # (component,)

    @classmethod
    def from_clusters(cls, clusters: Ints, scale: Floats) -> Partition:
        """Assign each component entirely to one cluster, in coordinates of this `scale`."""
        normals = np.tile(1 / scale, (len(clusters), 1))
        return cls(clusters, clusters, normals, np.full(len(clusters), np.inf))

    def label_points(self, points: Floats, components: Ints) -> Ints:
        """Return the clusters of points whose components are known."""
        is_far = (points * self.normals[components]).sum(axis=1) > self.offsets[components]
        return np.where(is_far, self.far[components], self.near[components])

    def compute_fractions(self, mixture: Mixture) -> Floats:
        """Compute each cluster's fraction of `mixture`."""
        from scipy.special import ndtr

        sigmas = np.sqrt(np.einsum("ka,kab,kb->k", self.normals, mixture.covariances, self.normals))
        tails = ndtr(((self.normals * mixture.means).sum(axis=1) - self.offsets) / sigmas)
        near, far = np.eye(self.near.max() + 1)[[self.near, self.far]]
        return (mixture.weights * (1 - tails)) @ near + (mixture.weights * tails) @ far


@dataclass(frozen=True, eq=False)
class MixtureDensity:
    """Bootstrap draws of a mixture whose components are assigned to clusters."""

    weights: Floats  # (draw, component)
    means: Floats  # (draw, component, coordinate)
    covariances: Floats  # (draw, component, coordinate, coordinate)
    partition: Partition
    deconvolved: bool = False  # if False, the draws include the measurement errors

    def draw(self, size: int, rng: np.random.Generator) -> Truth:
        """Draw the true values of `size` objects, all from one bootstrap draw."""
        k = rng.integers(len(self.weights))
        mixture = Mixture(
            weights=self.weights[k], means=self.means[k], covariances=self.covariances[k]
        )
        points, components = mixture.draw(size, rng)
        order = rng.permutation(size)
        fractions = self.partition.compute_fractions(mixture)
        return Truth(
            points=points[order],
            labels=self.partition.label_points(points, components)[order],
            classes=make_cluster_names(len(fractions)),
            fractions=fractions / fractions.sum(),
        )

    def to_dataset(self) -> xr.Dataset:
        """Serialise the draws and the partition, for `from_dataset`."""
        import xarray as xr

        axes = ("chain", "draw", "component", "coordinate", "coordinate_2")
        return xr.Dataset(
            {
                "component_weight": (axes[:3], self.weights[None]),
                "component_mean": (axes[:4], self.means[None]),
                "component_covariance": (axes, self.covariances[None]),
                "component_cluster": ("component", self.partition.near),
                "component_far_cluster": ("component", self.partition.far),
                "component_cut_normal": (axes[2:4], self.partition.normals),
                "component_cut_offset": ("component", self.partition.offsets),
                "deconvolved": int(self.deconvolved),
            }
        )

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> MixtureDensity:
        """Load the density that `to_dataset` serialised."""
        names = ("cluster", "far_cluster", "cut_normal", "cut_offset")
        return cls(
            weights=dataset["component_weight"].values[0],
            means=dataset["component_mean"].values[0],
            covariances=dataset["component_covariance"].values[0],
            partition=Partition(*(dataset[f"component_{name}"].values for name in names)),
            deconvolved=bool(dataset["deconvolved"]),
        )
