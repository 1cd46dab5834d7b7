"""From padded pulses to the transformer's tokens, in `keras.ops` and float32.

Light in ice looks the same from every azimuth. So an event is turned about the vertical until its line
fit points along x, and the network learns only what differs from that, from far fewer events.

Recent GPUs round the inputs of float32 matrix products to 11 bits, so distances and fits do without them.
"""

from typing import Any, NamedTuple

import numpy as np
from keras import ops

from tfcomp.tasks.direction import angles
from tfcomp.tasks.direction.events import COLUMNS

LIGHT = 0.2998  # metres a nanosecond
_NEIGHBOURS = 256  # of the ranked pulses, these are compared with every other
WIDTH = {True: 33, False: 8}  # of a token, with and without alignment
_SIDEWAYS = (
    7,
    11,
    14,
    20,
    32,
)  # the places in an aligned token that lie along the frame's second axis


class Described(NamedTuple):
    tokens: Any  # (events, pulses, WIDTH)
    mask: Any  # (events, pulses): 1 for a real pulse
    frame: Any  # (events, 3, 3): the network's axes, as rows
    clues: Any  # (events, 5): length, ordinary share, depth, and the fit's speed and misfit
    fit: Any  # (events, 3): the robust line fit's direction


def mirrored(seen: Described) -> Described:
    """An aligned event in a mirror: the same, with the frame's second axis reversed."""
    signs = np.where(np.isin(np.arange(WIDTH[True]), _SIDEWAYS), -1, 1).astype(np.float32)
    return seen._replace(
        tokens=seen.tokens * signs, frame=seen.frame * np.array([[1], [-1], [1]], np.float32)
    )


def _squash(x: Any) -> Any:
    return ops.sign(x) * ops.log1p(ops.abs(x))


def _mean(x: Any, weights: Any) -> Any:
    return ops.sum(weights[..., None] * x, axis=1, keepdims=True) / (
        ops.sum(weights, axis=1)[:, None, None] + 1e-9
    )


def _line(places: Any, weights: Any) -> tuple[Any, Any, Any]:
    """For `(events, pulses, 4)` of position and time: the offsets from the centre, the velocity, and each miss."""
    offsets = places - _mean(places, weights)
    moments = _mean(offsets * offsets[..., 3:], weights)
    velocity = moments[..., :3] / (moments[..., 3:] + 100)
    return offsets, velocity, offsets[..., :3] - velocity * offsets[..., 3:]


def _company(places: Any, weights: Any) -> tuple[Any, Any]:
    """For each pulse, how many others light could link it to, and the way that they flow."""
    others, weights = places[:, :_NEIGHBOURS], weights[:, :_NEIGHBOURS]
    here, there = places[..., :3], others[..., :3]
    x, y, z, lag = (others[:, None, :, axis] - places[..., axis : axis + 1] for axis in range(4))
    distance = ops.sqrt(x * x + y * y + z * z + 1)
    misfit = (ops.abs(lag) - 1.15 * distance) / (25 + 0.3 * distance)
    link = (
        ops.exp(-misfit * misfit - distance / 250) * ops.clip(distance - 3, 0, 1) * weights[:, None]
    )
    pull = link * ops.sign(lag) / (distance + 20)
    flow = ops.matmul(pull, there) - ops.sum(pull, axis=2, keepdims=True) * here
    count = ops.sum(link, axis=2, keepdims=True)
    return count, flow / (count + 0.3)


def describe(pulses: Any, align: bool) -> Described:
    column = {name: pulses[..., number] for number, name in enumerate(COLUMNS)}
    mask = ops.cast(column["total"] > 0, "float32")
    ordinary = mask * (1 - column["auxiliary"])
    weights = (ordinary + 0.003 * mask) * (0.3 + 0.7 * column["first"])
    places = ops.concatenate(
        [pulses[..., :3], LIGHT * column["time"][..., None]], axis=2
    )  # all in metres
    offsets, velocity, miss = _line(places, weights)
    if align:
        company, flow = _company(
            offsets, mask * (0.3 + 0.7 * column["first"]) * (1 - 0.6 * column["auxiliary"])
        )
        weights = (weights + 0.05 * mask * ops.minimum(company[..., 0], 2) ** 2) * (
            0.1 + ops.tanh(company[..., 0])
        )
    robust = weights
    for _ in range(3):  # late, scattered light and noise lose their say
        robust = weights / (1 + ops.sum(miss * miss, axis=2) / 100**2)
        offsets, velocity, miss = _line(places, robust)
    fit, speed = angles.unit(-velocity[:, 0], ops), angles.length(velocity[:, 0], ops)
    centre, misfit = (
        _mean(places, robust)[:, 0],
        _mean(angles.length(miss, ops)[..., None], robust)[:, 0, 0],
    )
    total = ops.log(ops.maximum(ops.max(column["total"], axis=1), 1)) - 4
    share = ops.sum(ordinary, axis=1) / (ops.sum(mask, axis=1) + 1e-9)
    clues = ops.stack([total, share, centre[:, 2] / 500, speed, ops.log1p(misfit / 50)], axis=1)
    charge = ops.log(ops.maximum(column["charge"], 0.05))
    plain = ops.stack(
        [
            column["z"] / 300,
            charge,
            2 * column["auxiliary"] - 1,
            column["scattering"],
            column["absorption"],
        ],
        2,
    )
    if not align:
        tokens = ops.concatenate([pulses[..., :2] / 300, offsets[..., 3:] / 1000, plain], axis=2)
        return Described(tokens * mask[..., None], mask, ops.eye(3) + 0 * fit[:, None], clues, fit)

    # An event on one string has no azimuth of its own, and faces away from the detector's middle.
    level = np.array([1, 1, 0], np.float32)
    ahead = angles.unit((1e-6 * centre[:, :3] - velocity[:, 0]) * level, ops)
    side = ops.stack([-ahead[:, 1], ahead[:, 0], ahead[:, 2]], axis=1)
    frame = ops.stack([ahead, side, 0 * ahead + 1 - level], axis=1)

    def turned(vectors: Any) -> Any:
        return ops.matmul(vectors, ops.swapaxes(frame, 1, 2))

    near, time = turned(offsets[..., :3]), offsets[..., 3:]
    along = -ops.sum(offsets[..., :3] * fit[:, None], axis=2, keepdims=True)
    across = ops.sqrt(
        ops.relu(ops.sum(offsets[..., :3] ** 2, axis=2, keepdims=True) - along * along) + 1
    )
    delay = time - along - 0.86 * across  # after the Cherenkov cone of the fitted track has passed
    delay -= _mean(ops.clip(delay, -200, 200), robust)
    spots, moment = _squash(near / 60), _squash(time / 60)
    of_event = ops.concatenate(
        [
            clues,
            turned(ops.stack([fit, centre[:, :3] / 500], 1))[:, :, ::2][:, 0],
            turned(centre[:, None, :3] / 500)[:, 0, :2],
        ],
        axis=1,
    )
    parts = [
        *(
            plain,
            column["first"][..., None],
            spots,
            moment,
            spots * moment / 2,
            _squash(turned(miss) / 40),
        ),
        *(_squash(delay / 30), ops.log(across / 50) / 2, ops.log1p(company), 2 * turned(flow)),
        *(robust[..., None], ops.tanh(time / 500), of_event[:, None] + 0 * time),
    ]
    return Described(ops.concatenate(parts, axis=2) * mask[..., None], mask, frame, clues, fit)
