import json

import numpy as np
import pytest
import xarray as xr
from scipy import special


@pytest.fixture(scope="session")
def make_trials():
    """A factory of results with normal errors, whose reported SEs are scaled by `se_factors`."""

    def make_dataset(rng, *, cells=2, replicates=200, se_factors=(1.0, 1.0), correlation=0.0):
        shape = (cells, len(se_factors), replicates, 3)
        shared = rng.normal(size=(cells, 1, replicates, 3))
        errors = np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * rng.normal(size=shape)
        truth = np.broadcast_to([0.25, 0.25, 0.5], shape).copy()
        estimate = truth + 0.02 * errors
        se = np.broadcast_to(0.02 * np.reshape(se_factors, (-1, 1, 1)), shape).copy()
        half_width = special.ndtri(0.95) * se
        per_class = {
            "true_fraction": truth,
            "fraction": estimate,
            "fraction_se": se,
            "fraction_low": estimate - half_width,
            "fraction_high": estimate + half_width,
            "fraction_quantile": special.ndtr((truth - estimate) / se),
            "jaccard": np.ones(shape),
        }
        per_trial = {
            "status": np.full(shape[:-1], "ok", dtype=object),
            "n_clusters": np.full(shape[:-1], 3.0),
            "recovered": (errors[..., 0] < 1).astype(float),
        }
        dims = ("size", "method_name", "replicate")
        return xr.Dataset(
            {name: ((*dims, "target"), values) for name, values in per_class.items()}
            | {name: (dims, values) for name, values in per_trial.items()},
            coords={
                "size": 10 * np.arange(1, cells + 1),
                "method_name": [f"m{i}" for i in range(len(se_factors))],
                "target": ["a", "b", "c"],
            },
            attrs={"name": "test", "level": 0.9, "factors": json.dumps(["size"])},
        )

    return make_dataset
