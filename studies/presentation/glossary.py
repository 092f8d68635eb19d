"""Definitions of the terms that reports use. A report lists those that appear in it."""

import re

from popstudy.validation.check_evaluation import FAMILYWISE_ERROR_RATE
from popstudy.validation.comparison.matching import RECOVERED_JACCARD

RECOVERY_DEFINITION = (
    "the fraction of trials that find the true number of clusters, with each class matching one "
    f"cluster at a Jaccard index of at least {RECOVERED_JACCARD}."
)

# Each term has a pattern that detects it in a report's text, and a definition.
_TERMS = {
    "Trial": (r"\btrials?\b", "One method applied to one simulated catalogue."),
    "Replicate": (r"\breplicates?\b", "One independent repetition of the same settings."),
    "Cell": (r"\bcells?\b", "One combination of the factors that the study varies."),
    "Class": (r"\bclass(es)?\b", "A true subpopulation of the simulation."),
    "Cluster": (r"\bclusters?\b", "A group of objects that a method finds."),
    "Cluster count fixed": (
        r"cluster count fixed",
        "The number of clusters was an input of the method. This is an easier task than "
        "estimating it, as a real catalogue requires.",
    ),
    "Monte Carlo error": (
        r"Monte Carlo",
        "The uncertainty due to the finite number of simulations. ± gives one standard error. Bars "
        "and bands are 95% intervals. A proportion of exactly 0 or 1 is given with its 95% limit, "
        "as in 1 (>0.96).",
    ),
    "Significant": (
        r"significantly|significant bias",  # of scores only: the gap test has a separate level
        f"At a family-wise error rate of {FAMILYWISE_ERROR_RATE:.0%}, over all the values that the "
        "sentence covers.",
    ),
    "Recovery": (r"\brecover(y|ed)\b", f"T{RECOVERY_DEFINITION[1:]}"),
    "Jaccard index": (r"Jaccard", "The size of two groups' intersection over that of their union."),
    "ARI": (
        r"\bARI\b|adjusted Rand",
        "The adjusted Rand index of two partitions: 1 if identical, and about 0 if independent.",
    ),
    "Coverage": (
        r"coverage",
        "The fraction of trials whose interval contains the true value. It should equal the "
        "nominal level. A failed fit counts as a miss.",
    ),
    "Bias-eliminated coverage": (
        r"bias-eliminated",
        "The coverage after subtracting the bias. It tests only the width of the intervals.",
    ),
    "Bias": (r"\bbias(ed)?\b", "The mean of the estimate minus the true value."),
    "Empirical SE": (r"empirical SE", "The standard deviation of the estimation errors."),
    "Model SE": (r"model SE", "The root mean square of the standard errors that a method reports."),
    "RMS error": (r"RMS error", "The root mean square of the estimate minus the true value."),
    "Rank": (
        r"\branks?\b",
        "The posterior probability below the true value. If true values are drawn from a method's "
        "prior, a correct method has uniformly distributed ranks.",
    ),
    "Calibration p-value": (
        r"calibration.p.value",
        "The probability that uniform ranks deviate from uniformity at least as much as these.",
    ),
    "Rejection rate": (
        r"rejection.rate",
        "The fraction of trials whose p-value is at most the threshold (5% by default). It is the "
        "false-positive rate if the null hypothesis is true, and otherwise the power.",
    ),
    "BIC": (
        r"\bBIC\b",
        "The Bayesian information criterion, -2 ln L + k ln N for k parameters. Lower is better.",
    ),
    "R-hat": (r"\br.hat\b", "A comparison of a sampler's chains, which tends to 1 at convergence."),
}


def find_terms(text: str) -> dict[str, str]:
    """Return the definition of each term that `text` uses."""
    return {
        term: definition
        for term, (pattern, definition) in _TERMS.items()
        if re.search(pattern, text, re.IGNORECASE)
    }
