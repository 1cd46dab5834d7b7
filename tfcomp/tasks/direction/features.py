"""From padded pulses to the transformer's tokens, in `keras.ops` and float32.

Light in ice looks the same from every azimuth. So an aligned event is rotated about the vertical
until its line fit points along x. The network then learns only what differs from that fit, which
takes far fewer events.

Recent GPUs round the inputs of float32 matrix products to 11 bits, so distances and fits are
computed without such products.
"""

from typing import NamedTuple

import numpy as np
from keras import ops

from tfcomp.core.arrays import Array
from tfcomp.tasks.direction import angles
from tfcomp.tasks.direction.events import COLUMNS

ALIGNED_WIDTH = 33  # of a token
RAW_WIDTH = 8
_LIGHT_SPEED = 0.2998  # metres a nanosecond
_NEIGHBOURS = 256  # this many of the best pulses are compared with every other
_ALONG_Y = (7, 11, 14, 20, 32)  # the features of an aligned token that a mirror negates


class View(NamedTuple):
    """Events as the transformer sees them."""

    tokens: Array  # (events, pulses, width)
    mask: Array  # (events, pulses): 1 for a real pulse
    frame: Array  # (events, 3, 3): the network's axes, as rows
    summary: Array  # (events, 5): length, share of ordinary pulses, depth, fit's speed, fit's error
    line_fit: Array  # (events, 3): the robust fit's direction


class _Line(NamedTuple):
    """A weighted least-squares fit of position on time."""

    weights: Array  # (events, pulses)
    centre: Array  # (events, 4): the mean position and time
    offsets: Array  # (events, pulses, 4): from the centre
    velocity: Array  # (events, 3)
    residuals: Array  # (events, pulses, 3)


def extract(pulses: Array, align: bool) -> View:
    """`pulses` is `(events, pulses, COLUMNS)`."""
    column = {name: pulses[..., number] for number, name in enumerate(COLUMNS)}
    mask = ops.cast(column["total"] > 0, "float32")
    ordinary = mask * (1 - column["auxiliary"])
    first_weight = 0.3 + 0.7 * column["first"]
    time = _LIGHT_SPEED * column["time"][..., None]  # in metres, like the position
    points = ops.concatenate([pulses[..., :3], time], axis=2)

    weights = (ordinary + 0.003 * mask) * first_weight
    line = _fit_line(points, weights)
    if align:
        neighbour_weights = mask * first_weight * (1 - 0.6 * column["auxiliary"])
        neighbours, flow = _causal_neighbours(line.offsets, neighbour_weights)
        # A pulse without causal neighbours is probably noise.
        weights += 0.05 * mask * ops.minimum(neighbours[..., 0], 2) ** 2
        weights *= 0.1 + ops.tanh(neighbours[..., 0])
    for _ in range(3):  # reweighting makes the fit robust to noise and to late, scattered light
        squared_residuals = ops.sum(line.residuals * line.residuals, axis=2)
        line = _fit_line(points, weights / (1 + squared_residuals / 100**2))
    direction = angles.unit(-line.velocity, ops)

    mean_residual = _mean(angles.length(line.residuals, ops)[..., None], line.weights)[:, 0, 0]
    of_event = [
        ops.log(ops.maximum(ops.max(column["total"], axis=1), 1)) - 4,
        ops.sum(ordinary, axis=1) / (ops.sum(mask, axis=1) + 1e-9),
        line.centre[:, 2] / 500,
        angles.length(line.velocity, ops),
        ops.log1p(mean_residual / 50),
    ]
    summary = ops.stack(of_event, axis=1)
    of_pulse = [
        column["z"] / 300,
        ops.log(ops.maximum(column["charge"], 0.05)),
        2 * column["auxiliary"] - 1,
        column["scattering"],
        column["absorption"],
    ]
    basic = ops.stack(of_pulse, axis=2)

    if align:
        frame = _frame(line)
        from_fit = _aligned_features(line, direction, frame, neighbours, flow, summary)
        parts = [basic, column["first"][..., None], from_fit]
    else:
        frame = ops.eye(3) + ops.zeros_like(direction)[:, None]
        parts = [pulses[..., :2] / 300, line.offsets[..., 3:] / 1000, basic]
    tokens = ops.concatenate(parts, axis=2) * mask[..., None]
    return View(tokens, mask, frame, summary, direction)


def mirrored(view: View) -> View:
    """An aligned view's mirror image, in which the frame's y axis is reversed."""
    signs = np.ones(ALIGNED_WIDTH, np.float32)
    signs[list(_ALONG_Y)] = -1
    frame = view.frame * np.array([[1], [-1], [1]], np.float32)
    return view._replace(tokens=view.tokens * signs, frame=frame)


def _signed_log(x: Array) -> Array:
    return ops.sign(x) * ops.log1p(ops.abs(x))


def _mean(x: Array, weights: Array) -> Array:
    """Of `(events, pulses, features)` over the pulses, as `(events, 1, features)`."""
    total_weight = ops.sum(weights, axis=1)[:, None, None] + 1e-9
    return ops.sum(weights[..., None] * x, axis=1, keepdims=True) / total_weight


def _fit_line(points: Array, weights: Array) -> _Line:
    """`points` is `(events, pulses, 4)`: position and time."""
    centre = _mean(points, weights)
    offsets = points - centre
    moments = _mean(offsets * offsets[..., 3:], weights)
    velocity = moments[..., :3] / (moments[..., 3:] + 100)
    residuals = offsets[..., :3] - velocity * offsets[..., 3:]
    return _Line(weights, centre[:, 0], offsets, velocity[:, 0], residuals)


def _causal_neighbours(points: Array, weights: Array) -> tuple[Array, Array]:
    """For each pulse, a soft count of the others that light could link it to, and their flow.

    The flow is the mean direction of those links, each from the earlier pulse to the later one.
    """
    others = points[:, :_NEIGHBOURS]
    x, y, z, lag = (others[:, None, :, axis] - points[..., axis : axis + 1] for axis in range(4))
    distance = ops.sqrt(x * x + y * y + z * z + 1)
    mismatch = (ops.abs(lag) - 1.15 * distance) / (25 + 0.3 * distance)
    other_sensor = ops.clip(distance - 3, 0, 1)
    link = ops.exp(-mismatch * mismatch - distance / 250) * other_sensor
    link *= weights[:, :_NEIGHBOURS][:, None]
    pull = link * ops.sign(lag) / (distance + 20)
    total_pull = ops.sum(pull, axis=2, keepdims=True)
    flow = ops.matmul(pull, others[..., :3]) - total_pull * points[..., :3]
    count = ops.sum(link, axis=2, keepdims=True)
    return count, flow / (count + 0.3)


def _frame(line: _Line) -> Array:
    """Axes with x along the fit's azimuth, and z upwards.

    An event on a single string has no azimuth, so its x points away from the detector's centre.
    """
    horizontal = np.array([1, 1, 0], np.float32)
    x = angles.unit((1e-6 * line.centre[:, :3] - line.velocity) * horizontal, ops)
    y = ops.stack([-x[:, 1], x[:, 0], x[:, 2]], axis=1)
    z = ops.zeros_like(x) + np.array([0, 0, 1], np.float32)
    return ops.stack([x, y, z], axis=1)


def _aligned_features(
    line: _Line, direction: Array, frame: Array, neighbours: Array, flow: Array, summary: Array
) -> Array:
    """`(events, pulses, 27)`: each pulse relative to the fit, and then the whole event."""

    def rotated(vectors: Array) -> Array:
        return ops.matmul(vectors, ops.swapaxes(frame, 1, 2))

    position = line.offsets[..., :3]
    time = line.offsets[..., 3:]
    along = -ops.sum(position * direction[:, None], axis=2, keepdims=True)
    across = ops.sqrt(ops.relu(ops.sum(position**2, axis=2, keepdims=True) - along * along) + 1)
    delay = time - along - 0.86 * across  # after the Cherenkov cone of the fitted track has passed
    delay -= _mean(ops.clip(delay, -200, 200), line.weights)

    scaled_position = _signed_log(rotated(position) / 60)
    scaled_time = _signed_log(time / 60)
    direction_and_centre = rotated(ops.stack([direction, line.centre[:, :3] / 500], axis=1))
    direction_xz = direction_and_centre[:, 0, ::2]
    centre_xy = direction_and_centre[:, 1, :2]
    of_event = ops.concatenate([summary, direction_xz, centre_xy], axis=1)
    parts = [
        scaled_position,
        scaled_time,
        scaled_position * scaled_time / 2,
        _signed_log(rotated(line.residuals) / 40),
        _signed_log(delay / 30),
        ops.log(across / 50) / 2,
        ops.log1p(neighbours),
        2 * rotated(flow),
        line.weights[..., None],
        ops.tanh(time / 500),
        of_event[:, None] + ops.zeros_like(time),
    ]
    return ops.concatenate(parts, axis=2)
