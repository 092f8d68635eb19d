"""The code that runs in a sandbox, the child process of a worker. Start at `steps.py`.

Nothing here imports Dask, so that a sandbox starts quickly.
"""
