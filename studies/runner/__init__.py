"""Run a study's missing trials on Dask workers. Start at `execute.py`."""
