"""Kernel estimators of the choices' probabilities, and of the parameters' means and scatters."""

import numpy as np
from scipy import optimize, special
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import FeatureUnion
from sklearn.preprocessing import FunctionTransformer

from popstudy.popsim.arrays import Floats, Ints
from popstudy.studies.infer.compression import FOLD_COUNT, Compression

RIDGE_PENALTIES = np.geomspace(1e-7, 1e3, 21)
MAX_LANDMARKS = 250
# Lengths are in units of the features' total standard deviation. Scatters use the first.
REGRESSION_KERNEL_LENGTHS = (1.5, 0.5, 4.0)
CLASSIFIER_KERNEL_LENGTH = 0.5
CLASSIFIER_KERNEL_WEIGHT = 5.0  # relative to the linear terms; a higher weight is penalised less


def _fit_kernel_basis(features: Floats, length: float) -> FeatureUnion:
    """Fit a transformer that appends Gaussian kernels of `length` to the features."""
    gamma = 1 / (2 * length**2 * max(float(features.var(axis=0).sum()), 1e-12))
    landmark_count = min(MAX_LANDMARKS, len(features) // 2)
    kernels = Nystroem(gamma=gamma, n_components=landmark_count, random_state=0)
    return FeatureUnion([("linear", FunctionTransformer()), ("kernels", kernels)]).fit(features)


class ChoiceClassifier:
    """Logistic regression, with kernel terms if they lower the cross-validated loss.

    A compression that is fitted to separate the groups overfits. So it is cross-validated together
    with the regression, and the logits are then temperature-scaled (Guo et al. 2017).
    """

    def __init__(self, summaries: Floats, parameters: Floats, groups: Ints) -> None:
        splits, candidates = list(StratifiedKFold(FOLD_COUNT).split(summaries, groups)), []
        for use_kernels in (False, True):
            folds, logits = [], np.empty((len(groups), groups.max() + 1))
            for train, test in splits:
                folds.append(_Fold(summaries[train], parameters[train], groups[train], use_kernels))
                logits[test] = folds[-1].predict_logits(summaries[test])
            candidates.append((*_fit_logit_scale(logits, groups), folds))
        _, self._scale, self._folds = min(candidates, key=lambda candidate: candidate[0])

    def predict_probabilities(self, summaries: Floats) -> Floats:
        """Predict the probability of each group, as (catalogue, group)."""
        logits = np.mean([fold.predict_logits(summaries) for fold in self._folds], axis=0)
        return special.softmax(self._scale * logits, axis=1)


class _Fold:
    def __init__(self, summaries: Floats, values: Floats, groups: Ints, use_kernels: bool) -> None:
        self._compression = Compression.fit(summaries, values, groups)
        features = self._compression.compute_features(summaries)
        self._basis = _fit_kernel_basis(features, CLASSIFIER_KERNEL_LENGTH) if use_kernels else None
        model = LogisticRegression(max_iter=2000, tol=1e-3)
        self._model = model.fit(self._build_design(summaries), groups)

    def predict_logits(self, summaries: Floats) -> Floats:
        scores = self._model.decision_function(self._build_design(summaries))
        return scores if scores.ndim == 2 else np.column_stack([0 * scores, scores])

    def _build_design(self, summaries: Floats) -> Floats:
        linear = self._compression.whiten(summaries)[:, : self._compression.informative_count]
        if self._basis is None:
            return linear
        kernels = self._basis.transform(self._compression.compute_features(summaries))
        return np.hstack([linear, CLASSIFIER_KERNEL_WEIGHT * kernels])


def _fit_logit_scale(logits: Floats, groups: Ints) -> tuple[float, float]:
    """Return the minimum log loss over a common scale of the logits, and that scale."""

    def compute_loss(scale: float) -> float:
        return -special.log_softmax(scale * logits, axis=1)[np.arange(len(groups)), groups].mean()

    best = optimize.minimize_scalar(compute_loss, bounds=(0, 2), method="bounded")
    return best.fun, best.x


class MomentRegression:
    """Kernel ridge regressions for the posterior mean and scatter of each parameter.

    `means` and `log_scatters` are leave-one-out predictions, as (simulation, parameter). A scatter
    is the geometric mean of the absolute errors.
    """

    def __init__(self, features: Floats, parameters: Floats) -> None:
        self._bases = [_fit_kernel_basis(features, length) for length in REGRESSION_KERNEL_LENGTHS]
        designs = [basis.transform(features) for basis in self._bases]
        self._mean_fits, self._scatter_fits = [], []
        for target in parameters.T:
            pilot = _fit_log_scatter(_Ridge(designs, 0, target), designs, target)
            weights = np.exp(-2 * pilot.loo_predictions)  # inverse variances
            fits = [_Ridge(designs, index, target, weights) for index in range(len(designs))]
            self._mean_fits.append(max(fits, key=lambda fit: fit.score))
            self._scatter_fits.append(_fit_log_scatter(self._mean_fits[-1], designs, target))
        self.means = np.transpose([fit.loo_predictions for fit in self._mean_fits])
        self.log_scatters = np.transpose([fit.loo_predictions for fit in self._scatter_fits])

    def predict(self, features: Floats) -> tuple[Floats, Floats]:
        """Predict the means and the log scatters, each as (catalogue, parameter)."""
        designs = [basis.transform(features) for basis in self._bases]
        means = np.transpose([fit.predict(designs) for fit in self._mean_fits])
        return means, np.transpose([fit.predict(designs) for fit in self._scatter_fits])


class _Ridge:
    """A ridge regression on `designs[index]`, with its leave-one-out predictions."""

    def __init__(
        self, designs: list[Floats], index: int, target: Floats, weights: Floats | None = None
    ) -> None:
        weights = np.ones(len(target)) if weights is None else weights / weights.mean()
        model = RidgeCV(RIDGE_PENALTIES, store_cv_results=True).fit(designs[index], target, weights)
        self._index, self._model, self.score = index, model, model.best_score_
        # scikit-learn stores weighted squared errors. Their signs are those of the residuals.
        squares = model.cv_results_[:, np.argmin(abs(RIDGE_PENALTIES - model.alpha_))] / weights
        self.loo_predictions = target - np.sign(target - self.predict(designs)) * np.sqrt(squares)

    def predict(self, designs: list[Floats]) -> Floats:
        return self._model.predict(designs[self._index])


def _fit_log_scatter(mean: _Ridge, designs: list[Floats], target: Floats) -> _Ridge:
    return _Ridge(designs, 0, np.log(abs(target - mean.loo_predictions) + 1e-12))
