"""Orbits in the Galactic potential of Kuijken & Gilmore (1989), in kpc and Myr.

    disc and halo:     -G M / sqrt((a + sum(beta_i sqrt(z^2 + h_i^2)))^2 + b^2 + R^2)
    nucleus and bulge: -G M / sqrt(b^2 + R^2 + z^2)

The kernels work in single precision, which doubles the SIMD width. Its rounding error
is far below the integrator's own error.
"""

import numpy as np
from numpy import float32

from popstudy.popsim.arrays import Floats
from popstudy.popsim.jit import compile_kernel

KPC_PER_MYR_IN_KM_S = 977.792

_G = 4.4985e-12  # kpc^3 / (solar mass Myr^2)
_DISC_GM, _NUCLEUS_GM, _BULGE_GM = (float32(_G * mass) for mass in (1.45e11, 9.3e9, 1e10))
_DISC_A = float32(2.4)
_DISC_B2, _NUCLEUS_B2, _BULGE_B2 = (float32(b**2) for b in (5.5, 0.25, 1.5))
_BETA = (float32(0.4), float32(0.5), float32(0.1))
_H2 = (float32(0.325**2), float32(0.090**2), float32(0.125**2))

# The time step, as a fraction of the timescale on which the force changes.
_STEP_FRACTION = float32(0.35)
# The number of orbits integrated in parallel, and of steps between checks for finished ones.
_LANES, _STEPS_PER_REFILL = 128, 4
_ZERO, _HALF, _TWO, _SIXTH = (float32(value) for value in (0, 1 / 2, 2, 1 / 6))


def compute_circular_velocity(radius_kpc: Floats) -> Floats:
    """Compute the circular velocity in the plane, in kpc/Myr."""
    return _compute_circular_velocity(np.ascontiguousarray(radius_kpc, float32))


def integrate_orbits(
    position_kpc: Floats, velocity_kpc_myr: Floats, duration_myr: Floats
) -> Floats:
    """Return each body's position after its duration. Vectors have shape (3, body)."""
    return _integrate_orbits(
        np.vstack([position_kpc, velocity_kpc_myr, duration_myr], dtype=float32)
    )


@compile_kernel
def _compute_force_constants(x: float32, y: float32, z: float32) -> tuple[float32, float32]:
    """Compute (radial, vertical), where the acceleration is -(radial x, radial y, vertical z)."""
    planar2, z2 = x * x + y * y, z * z
    thickness, derivative = _DISC_A, _ZERO
    for layer in range(3):
        root = np.sqrt(z2 + _H2[layer])
        thickness += _BETA[layer] * root
        derivative += _BETA[layer] / root
    disc2 = thickness * thickness + _DISC_B2 + planar2
    nucleus2, bulge2 = _NUCLEUS_B2 + planar2 + z2, _BULGE_B2 + planar2 + z2
    disc = _DISC_GM / (disc2 * np.sqrt(disc2))
    spheres = _NUCLEUS_GM / (nucleus2 * np.sqrt(nucleus2)) + _BULGE_GM / (bulge2 * np.sqrt(bulge2))
    return spheres + disc, spheres + disc * thickness * derivative


@compile_kernel
def _compute_circular_velocity(radius: Floats) -> Floats:
    speed = np.empty(len(radius), float32)
    for i in range(len(radius)):
        speed[i] = radius[i] * np.sqrt(_compute_force_constants(radius[i], _ZERO, _ZERO)[0])
    return speed


@compile_kernel
def _step_lanes(lanes: Floats) -> None:
    """Take one fourth-order Runge-Kutta-Nystrom step, with an adaptive length for each lane.

    `lanes` is (x, y, z, vx, vy, vz, remaining time) by lane, flattened so that the offsets are
    compile-time constants and the loop vectorises.
    """
    for i in range(_LANES):
        x, y, z = lanes[i], lanes[_LANES + i], lanes[2 * _LANES + i]
        vx, vy, vz = lanes[3 * _LANES + i], lanes[4 * _LANES + i], lanes[5 * _LANES + i]
        remaining = lanes[6 * _LANES + i]

        radial, vertical = _compute_force_constants(x, y, z)
        ax, ay, az = -radial * x, -radial * y, -vertical * z
        # The force changes as a body falls, crosses the thin disc, or passes the nucleus.
        disc_rate2 = vz * vz / (z * z + _H2[1])
        nucleus_rate2 = (vx * vx + vy * vy + vz * vz) / (x * x + y * y + z * z + _NUCLEUS_B2)
        dt = _STEP_FRACTION / np.sqrt(vertical + disc_rate2 + _TWO * nucleus_rate2)
        dt = dt if dt < remaining else remaining

        half = _HALF * dt
        quarter = _HALF * half
        mx, my = x + half * (vx + quarter * ax), y + half * (vy + quarter * ay)
        mz = z + half * (vz + quarter * az)
        radial, vertical = _compute_force_constants(mx, my, mz)
        bx, by, bz = -radial * mx, -radial * my, -vertical * mz

        ex, ey, ez = x + dt * (vx + half * bx), y + dt * (vy + half * by), z + dt * (vz + half * bz)
        radial, vertical = _compute_force_constants(ex, ey, ez)

        sixth = _SIXTH * dt
        lanes[i] = x + dt * (vx + sixth * (ax + _TWO * bx))
        lanes[_LANES + i] = y + dt * (vy + sixth * (ay + _TWO * by))
        lanes[2 * _LANES + i] = z + dt * (vz + sixth * (az + _TWO * bz))
        lanes[3 * _LANES + i] = vx + sixth * (ax + _TWO * _TWO * bx - radial * ex)
        lanes[4 * _LANES + i] = vy + sixth * (ay + _TWO * _TWO * by - radial * ey)
        lanes[5 * _LANES + i] = vz + sixth * (az + _TWO * _TWO * bz - vertical * ez)
        lanes[6 * _LANES + i] = remaining - dt


@compile_kernel
def _integrate_orbits(bodies: Floats) -> Floats:
    """Integrate all bodies, refilling each lane when its orbit finishes."""
    count = bodies.shape[1]
    final_positions = np.empty((3, count), float32)
    lanes = np.zeros(7 * _LANES, float32)
    lane_bodies = np.full(_LANES, -1)
    started = finished = 0
    while finished < count:
        for lane in range(_LANES):
            if lanes[6 * _LANES + lane] > 0:
                continue
            if lane_bodies[lane] >= 0:
                for axis in range(3):
                    final_positions[axis, lane_bodies[lane]] = lanes[axis * _LANES + lane]
                lane_bodies[lane] = -1
                finished += 1
            if started < count:
                for row in range(7):
                    lanes[row * _LANES + lane] = bodies[row, started]
                lane_bodies[lane] = started
                started += 1
        for _ in range(_STEPS_PER_REFILL):
            _step_lanes(lanes)
    return final_positions
