"""From a study file (`spec.py`) to its grid of trials (`plan.py`) and their seeds."""
