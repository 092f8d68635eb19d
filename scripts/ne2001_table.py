"""Tabulate NE2001 (Cordes & Lazio 2002) over the whole sky, for popsim/pulsars/electrons.py.

The model is evaluated by pygedm (Price, Flynn & Deller 2021), which needs a compiler, f2c and an
old SciPy, so give it an environment of its own. The run takes about seven minutes:

    pip install "numpy<2" "scipy<1.14" "setuptools<80" pygedm
    python scripts/ne2001_table.py popsim/pulsars/ne2001.npz
"""

import sys
from itertools import product

import numpy as np
from pygedm.ne2001_wrapper import dist_to_dm

# Logarithms are stored as 16-bit multiples of this step, which rounds values by 0.1% at most.
LOG_STEP = 0.002

# Nodes are densest where the model has most structure: the inner Galaxy, the plane and the Sun.
_EAST_DEG = np.concatenate([np.arange(0, 50, 0.5), np.arange(50, 100), np.arange(100, 181, 2)])
LONGITUDE_DEG = np.concatenate([-_EAST_DEG[:0:-1], _EAST_DEG])
LATITUDE_DEG = 90 * np.sinh(np.linspace(-5, 5, 61)) / np.sinh(5)
# No sight line meets an electron beyond 30 kpc.
DISTANCE_KPC = np.geomspace(0.05 + 0.5, 30 + 0.5, 34) - 0.5


def main(path: str) -> None:
    axes = (LONGITUDE_DEG, LATITUDE_DEG, DISTANCE_KPC)
    values = np.empty((2, *map(len, axes)))
    rows = values.reshape(2, -1).T
    for row, (longitude, latitude, distance) in zip(rows, product(*axes), strict=True):
        sight_line = dist_to_dm(longitude % 360, latitude, distance, nu=1.0, full_output=True)
        row[:] = sight_line["dm"], sight_line["tau_sc"]
    dm, scattering = np.round(np.log(values) / LOG_STEP).astype(np.int16)
    np.savez_compressed(
        path,
        longitude_deg=LONGITUDE_DEG,
        latitude_deg=LATITUDE_DEG,
        distance_kpc=DISTANCE_KPC,
        log_step=LOG_STEP,
        log_dm=dm,
        log_scattering_s_at_1ghz=scattering,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
