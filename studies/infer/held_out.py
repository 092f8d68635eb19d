"""Score the learned posterior on held-out simulations."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from popstudy.inference.estimates import Estimates
from popstudy.popsim.arrays import Floats, Ints
from popstudy.studies.infer.parameter_space import ParameterSpace
from popstudy.studies.infer.posterior import Draws
from popstudy.studies.trial.estimands import compare_with_truth
from popstudy.validation.scoring.calibration import compute_uniformity_p_value
from popstudy.validation.scoring.monte_carlo import estimate_mean
from popstudy.validation.scoring.scores import score_trials

FAMILYWISE_ERROR_RATE = 0.01  # of the calibration warning, over all parameters and choices
MEASURES = ("bias", "rmse", "coverage", "interval_width", "calibration_p_value")


@dataclass(frozen=True, kw_only=True, eq=False)
class ChoiceTrials:
    """The predicted probabilities of one choice's options, and the true options."""

    probabilities: Floats  # (simulation, option)
    true: Ints  # (simulation,)
    # The probability of the options ranked above the true one, plus a random part of its own. This
    # randomised rank is uniform on (0, 1) if the probabilities are calibrated.
    ranks: Floats

    @classmethod
    def from_probabilities(
        cls, probabilities: Floats, true: Ints, rng: np.random.Generator
    ) -> Self:
        """Compute the randomised ranks of the `true` options."""
        true_probability = probabilities[np.arange(len(true)), true, None]
        above = (probabilities * (probabilities > true_probability)).sum(axis=1)
        tied = (probabilities * (probabilities == true_probability)).sum(axis=1)
        ranks = (above + rng.random(len(true)) * tied).clip(0, 1)
        return cls(probabilities=probabilities, true=true, ranks=ranks)

    def compute_scores(self) -> dict[str, tuple[float, float]]:
        """Return each measure with its Monte Carlo error. If calibrated, the first two agree."""
        means = {
            "accuracy": estimate_mean(
                (self.probabilities.argmax(axis=1) == self.true).astype(float)
            ),
            "confidence": estimate_mean(self.probabilities.max(axis=1)),
        }
        scores = {name: (float(mean.value), float(mean.mcse)) for name, mean in means.items()}
        return scores | {"calibration_p_value": (compute_uniformity_p_value(self.ranks), np.nan)}


@dataclass(frozen=True, kw_only=True, eq=False)
class HeldOut:
    """The performance of the learned posterior on the held-out simulations."""

    dataset: xr.Dataset  # the parameters' trials in the layout of results.nc, for the plots
    choices: dict[str, ChoiceTrials]

    def __len__(self) -> int:
        return self.dataset.sizes["replicate"]

    @cached_property
    def scores(self) -> pd.DataFrame:
        """The columns `target`, `measure`, `value` and `mcse`, as in a study's scores.csv."""
        columns, rows = ["target", "measure", "value", "mcse"], []
        if self.dataset.sizes["parameter_name"]:
            rows += score_trials(self.dataset, measures=MEASURES)[columns].to_numpy().tolist()
        for name, trials in self.choices.items():
            rows += [[name, measure, *score] for measure, score in trials.compute_scores().items()]
        return pd.DataFrame(rows, columns=columns)

    @property
    def miscalibrated(self) -> list[str]:
        """The parameters and choices whose ranks are significantly non-uniform."""
        tests = self.scores[self.scores["measure"] == "calibration_p_value"]
        return tests["target"][tests["value"] < FAMILYWISE_ERROR_RATE / len(tests)].tolist()


def evaluate_held_out(
    space: ParameterSpace,
    draws: Draws,
    values: Floats,
    combinations: Ints,
    level: float,
    rng: np.random.Generator,
) -> HeldOut:
    """Compare `draws` with the true parameter `values` and `combinations` of choices."""
    estimates = Estimates(draws={"all": draws.parameters.swapaxes(0, 1)})
    jitter: Any = rng.random(values.shape)  # breaks ties in the ranks
    comparison = compare_with_truth(estimates, "all", values, level, jitter)
    arrays = {"true_parameter": values} | {f"parameter_{k}": v for k, v in comparison.items()}
    trial_dims = ("method_name", "replicate")
    dataset = xr.Dataset(
        {name: ((*trial_dims, "parameter_name"), array[None]) for name, array in arrays.items()}
        | {"status": (trial_dims, np.full((1, len(values)), "ok", dtype=object))},
        coords={"method_name": ["infer"], "parameter_name": list(space.parameters)},
        attrs={"factors": "[]", "level": level},
    )
    choices = {}
    for name in space.choices:
        indicators = space.build_indicators(name)
        true = indicators[combinations].argmax(axis=1)
        choices[name] = ChoiceTrials.from_probabilities(draws.probabilities @ indicators, true, rng)
    return HeldOut(dataset=dataset, choices=choices)
