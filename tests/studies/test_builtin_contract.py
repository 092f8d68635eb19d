import pytest
from sklearn.cluster import KMeans

from popstudy.studies.commands.check_method import check_method
from popstudy.studies.registry import METHODS
from popstudy.validation.properties import strategies
from popstudy.validation.properties.contract import ContractError

MCMC_METHODS = {"binned-gp", "water-filling"}


@pytest.mark.parametrize("name", [name for name in METHODS if name.startswith(("gmm-", "kmeans"))])
def test_check_method_passes_the_point_methods(name):
    check_method(
        name,
        {} if name == "kmeans" else {"draws": 20, "max_components": 3},
        catalogues=strategies.catalogues(errors=name == "gmm-xd", max_size=60),
        invariances=["truth", "scale" if name == "kmeans" else "units"],
        examples=15,
    )


@pytest.mark.parametrize("name", sorted(MCMC_METHODS))
def test_check_method_passes_the_mcmc_methods(name):
    plane = strategies.mixtures(dimensions=2)
    catalogues = strategies.catalogues(mixture=plane, samples=True, max_size=30)
    check_method(name, {"bins": 8, "draws": 200}, catalogues=catalogues, examples=3)


def test_check_method_accepts_a_scikit_learn_clusterer():
    check_method(KMeans, {"n_clusters": 2}, examples=5)


def test_check_method_detects_a_modified_input():
    def sort_inplace(catalogue, rng):
        catalogue.points.sort(axis=0)
        return [0] * len(catalogue)

    with pytest.raises(ContractError, match=r"catalogue\.points"):
        check_method(sort_inplace)
