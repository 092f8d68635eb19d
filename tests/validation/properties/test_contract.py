from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given

from popstudy.clustering.result import Clustering
from popstudy.popsim.class_ratios import parse_ratio
from popstudy.popsim.exceptions import InputError
from popstudy.validation.properties import strategies
from popstudy.validation.properties.contract import INVARIANCES, ContractError, check_contract


def split_at_median(catalogue, rng):
    first = catalogue.points[:, 0]
    return (first > np.median(first)).astype(int)


def make_altered_method(**changes):
    def fit_altered(catalogue, rng):
        result = Clustering.from_labels(catalogue.points, split_at_median(catalogue, rng))
        return replace(result, **{name: change(result) for name, change in changes.items()})

    return fit_altered


def label_unseeded(catalogue, rng):
    return np.random.default_rng().integers(5, size=len(catalogue))


def mutate_input(catalogue, rng):
    catalogue.points[:] -= catalogue.points.mean(axis=0)
    return split_at_median(catalogue, rng)


def split_at_fixed_threshold(catalogue, rng):
    return catalogue.points[:, 0] > 1


def split_by_radius(catalogue, rng):
    radii = np.linalg.norm(catalogue.points - catalogue.points.mean(axis=0), axis=1)
    return radii > np.median(radii)


def test_check_contract_passes_valid_method():
    check_contract(split_at_median, invariances=INVARIANCES)


@pytest.mark.parametrize(
    ("method", "claims", "message"),
    [
        (label_unseeded, [], "`rng`"),
        (mutate_input, [], r"input: catalogue\.points"),
        (lambda c, rng: np.zeros(len(c) - 1), [], "label"),
        (make_altered_method(membership=lambda c: c.membership + 0.1), [], "`membership` must lie"),
        (make_altered_method(fractions=lambda c: c.fractions + 0.1), [], "`fractions` must sum"),
        (make_altered_method(centres=lambda c: c.centres * np.nan), [], "`centres`.*NaN"),
        (make_altered_method(shapes=lambda c: -c.shapes), [], "`shapes`"),
        (
            make_altered_method(fraction_draws=lambda c: np.zeros((c.n_clusters, 50))),
            [],
            "fraction_draws",
        ),
        (
            make_altered_method(fraction_interval=lambda c: np.outer(c.fractions, [1, 0])),
            [],
            "fraction_interval",
        ),
        (lambda c, rng: np.arange(len(c)) < 3, ["row_order"], "'row_order'"),
        (split_at_fixed_threshold, ["shift"], "'shift'"),
        (split_at_fixed_threshold, ["scale"], "'scale'"),
        (split_by_radius, ["scale", "units"], "'units'"),
        (lambda c, rng: c.truth.labels, ["truth"], "raised on testing 'truth'"),
    ],
)
def test_check_contract_detects_violations(method, claims, message):
    with pytest.raises(ContractError, match=message):
        check_contract(method, invariances=claims)


def test_check_contract_shrinks_example():
    def fit_small_catalogues(catalogue, rng):
        if len(catalogue) > 36:
            raise ZeroDivisionError
        return split_at_median(catalogue, rng)

    with pytest.raises(ContractError, match=r"Catalogue of 37 objects in \(x1\)") as caught:
        check_contract(fit_small_catalogues)
    assert "ZeroDivisionError" in str(caught.value)
    assert len(caught.value.catalogue.truth.classes) == 1


def test_check_contract_fails_if_all_inputs_are_rejected():
    def needs_errors(catalogue, rng):
        if catalogue.errors is None:
            raise InputError("Give errors.")
        return split_at_median(catalogue, rng)

    with pytest.raises(InputError, match="`catalogues`"):
        check_contract(needs_errors)
    check_contract(needs_errors, catalogues=strategies.catalogues(errors=True))


@given(strategies.ratios(min_classes=2, max_classes=3))
def test_ratios_generates_valid_ratios(ratio):
    assert len(parse_ratio(ratio)) in (2, 3)


@given(strategies.mixtures(min_separation=9))
def test_mixtures_respects_min_separation(mixture):
    assert (np.diff(np.array(mixture["means"])[:, 0]) >= 9).all()
    assert np.linalg.eigvalsh(mixture["covariances"]).max() <= 1 + 1e-12


@given(strategies.catalogues(samples=True, min_size=3, max_size=20))
def test_catalogues_keeps_samples_with_their_objects(catalogue):
    assert 3 <= len(catalogue) <= 20
    indices = catalogue.samples.owners
    offsets = (catalogue.samples.values - catalogue.points[indices]) / catalogue.errors[indices]
    assert np.abs(offsets).max() < 6
