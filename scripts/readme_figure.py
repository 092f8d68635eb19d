"""Draw docs/images/quickstart.png from the directory that `make demo` writes.

Usage: python scripts/readme_figure.py runs/quickstart
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt

import popstudy
from popstudy.studies.presentation.figure_style import use_style

if __name__ == "__main__":
    with use_style():
        figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
        popstudy.plot_measure(popstudy.open_results(sys.argv[1]), "recovery", x="size", ax=left)
        trial = popstudy.replay("quickstart", cell={"size": 160}, method="binned-gp")
        popstudy.plot_masses(*trial, ax=right)
        right.set_title("binned-gp, 160 events")
        figure.savefig(Path(__file__).parents[1] / "docs/images/quickstart.png", dpi=110)
