"""Gaussian mixtures in any dimension.

`data` standardises the points, and `model` fits one mixture with the kernels of `em`. `search`,
`split_merge` and `ks_search` select the number of components, starting from `initialisers`.
"""
