"""The mode search, which finds valleys and overdensities. Start at `search.search_modes`.

`assignment` divides the objects among the resulting populations, for `gap_test` and for the
`clusters` of `gmm-modes`. `evidence` adds the statistics that only `fit` and `audit` compute.
"""
