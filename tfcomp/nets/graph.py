"""Cutting a functional model into stages, and folding its frozen BatchNorm away."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, layers


@dataclass(frozen=True)
class Step:
    """One call in a model's graph."""

    operation: keras.Operation
    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    output: Any

    @property
    def inputs(self) -> list[KerasTensor]:
        return _tensors(self.arguments)


def _tensors(structure: Any) -> list[KerasTensor]:
    return [item for item in keras.tree.flatten(structure) if isinstance(item, KerasTensor)]


def trace(model: keras.Model, start: KerasTensor) -> list[Step]:
    """The calls of a model with one input and one output, in order, as applied to `start`."""
    steps: list[Step] = []

    def call(operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        kwargs.pop("training", None)  # a stored value would outrank the caller's
        if isinstance(operation, keras.Sequential):
            reduce(lambda x, layer: call(layer, x), operation.layers, args[0])
        elif isinstance(operation, keras.Model):
            steps.extend(trace(operation, _tensors(args)[0]))
        elif type(operation).__name__ == "DINOV2Encoder":  # all its blocks hide in one layer
            x = reduce(lambda x, block: call(block, x), operation.layers, args[0])
            return x, {f"stage{number + 1}": x for number in range(len(operation.layers))}
        else:
            steps.append(Step(operation, (args, kwargs), operation(*args, **kwargs)))
        return steps[-1].output

    inputs = keras.tree.map_structure(lambda _: start, model.input)
    model._run_through_graph(inputs, call_fn=call)
    return steps


def replay(steps: Sequence[Step], known: dict[int, KerasTensor]) -> None:
    """Make the calls again. `known` maps the ids of traced tensors to new ones, and grows."""
    for step in steps:
        args, kwargs = keras.tree.map_structure(
            lambda item: known[id(item)] if isinstance(item, KerasTensor) else item, step.arguments
        )
        outputs = _tensors(step.operation(*args, **kwargs))
        known.update(zip(map(id, _tensors(step.output)), outputs, strict=True))


def copied(step: Step) -> Step:
    """The step with a copy of its layer and weights."""
    if not getattr(step.operation, "weights", None):
        return step
    twin = type(step.operation).from_config(step.operation.get_config())
    twin(*step.arguments[0], **step.arguments[1])
    twin.set_weights(step.operation.get_weights())
    return replace(step, operation=twin)


def stage_ends(steps: Sequence[Step]) -> list[int]:
    """How many steps lie before the end of each stage. The last stage ends with the model.

    A stage ends where one tensor carries everything, for the last time at its resolution. A
    transformer keeps one resolution, so its blocks are dealt into six stages.
    """
    last_use = {id(tensor): index for index, step in enumerate(steps) for tensor in step.inputs}
    first_side = steps[0].inputs[0].shape[1]
    by_level: dict[int, int] = {}
    residual_width: dict[int, int] = {}
    blocks, needed_until = [], last_use[id(steps[0].inputs[0])]
    for index, step in enumerate(steps):
        output = step.output
        if (
            needed_until <= index
            and isinstance(output, KerasTensor)
            and not isinstance(step.operation, layers.ZeroPadding2D)
        ):
            if output.ndim == 4:
                level = round(math.log2(first_side / output.shape[1]))
                if isinstance(step.operation, layers.Add):
                    residual_width[level] = output.shape[3]
                if residual_width.get(level, output.shape[3]) == output.shape[3]:  # not the next block's expansion
                    by_level[level] = index + 1
            elif output.ndim == 3:
                blocks.append(index + 1)
        needed_until = max(needed_until, *(last_use.get(id(tensor), 0) for tensor in _tensors(output)))
    if len(blocks) > len(by_level):
        inner = blocks[1:-1]  # without the embedding and the last normalisation
        ends = sorted({inner[max(0, len(inner) * stage // 6 - 1)] for stage in range(1, 7)})
    else:
        ends = sorted(end for level, end in by_level.items() if level > 0)
    return [*ends[:-1], len(steps)]


def fold_batch_norm(steps: Sequence[Step], keep: Sequence[KerasTensor] = ()) -> list[Step]:
    """Frozen steps with each convolution and its BatchNorm as one convolution, which oneDNN runs fused."""
    uses = Counter(id(tensor) for tensor in (*keep, *(t for step in steps for t in step.inputs)))
    folded: dict[int, Step] = {}  # by the id of the output, in order
    for step in steps:
        source = folded.get(id(step.inputs[0]))
        if (
            source
            and type(step.operation) is layers.BatchNormalization
            and type(source.operation) in (layers.Conv2D, layers.DepthwiseConv2D)
            and source.operation.activation is keras.activations.linear
            and uses[id(source.output)] == 1
        ):
            del folded[id(source.output)]
            step = replace(source, operation=_merged(source, step.operation), output=step.output)
        folded[id(step.output)] = step
    return list(folded.values())


def _merged(step: Step, norm: layers.BatchNormalization) -> keras.Layer:
    conv = step.operation
    factor = (norm.gamma.numpy() if norm.scale else 1) / np.sqrt(norm.moving_variance.numpy() + norm.epsilon)
    bias = ((conv.bias.numpy() if conv.use_bias else 0) - norm.moving_mean.numpy()) * factor
    kernel = conv.kernel.numpy()
    depthwise = isinstance(conv, layers.DepthwiseConv2D)
    start = {"depthwise_initializer" if depthwise else "kernel_initializer": "zeros"}  # no time spent on random numbers
    merged = type(conv).from_config(conv.get_config() | start | {"use_bias": True})
    merged.build(step.inputs[0].shape)
    merged.set_weights(
        [
            kernel * (factor.reshape(kernel.shape[2:]) if depthwise else factor),
            bias + (norm.beta.numpy() if norm.center else 0),
        ]
    )
    return merged
