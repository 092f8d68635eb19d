import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import popstudy
from popstudy.studies.trial.record import record_fit, record_reference, record_stability
from popstudy.validation.properties import strategies


@given(strategies.catalogues(awkward=False), st.permutations(range(4)), st.integers(0, 99))
def test_record_fit_is_invariant_to_cluster_numbering(catalogue, order, seed):
    rng = np.random.default_rng(seed)
    membership, draws = rng.dirichlet(np.ones(4), len(catalogue)), rng.dirichlet(np.ones(4), 50)
    membership[np.arange(len(catalogue)), catalogue.truth.labels] += rng.uniform(0, 2)
    membership /= membership.sum(axis=1, keepdims=True)
    first, second = (
        popstudy.Clustering.from_membership(
            catalogue.points, membership[:, columns], fraction_draws=draws[:, columns]
        )
        for columns in ([0, 1, 2, 3], order)
    )
    indices, reference = np.arange(len(catalogue)), record_reference(first)
    records = [
        record_fit(catalogue, clustering, 0.9) | record_stability(reference, indices, clustering)
        for clustering in (first, second)
    ]
    for name in records[0].keys() - {"coordinate"}:
        np.testing.assert_allclose(records[1][name], records[0][name], atol=1e-9, err_msg=name)
