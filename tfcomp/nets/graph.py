"""A functional model as a list of calls, to cut it into stages and fold its BatchNorm away."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import keras
import numpy as np
from keras import KerasTensor, layers

_TRANSFORMER_STAGES = 6
# These layers of KerasHub write keys into their config that their constructors refuse.
_UNREADABLE_KEYS = {
    "ViTPatchingAndEmbedding": ("num_patches", "num_positions"),
    "ViTEncoderBlock": ("key_dim",),
}


@dataclass(frozen=True)
class Step:
    """One call in a model's graph."""

    operation: keras.Operation
    args: tuple[object, ...]
    kwargs: Mapping[str, object]
    output: KerasTensor  # or a structure of them

    @classmethod
    def call(cls, operation: keras.Operation, *args: object, **kwargs: object) -> Step:
        return cls(operation, args, kwargs, operation(*args, **kwargs))

    @property
    def inputs(self) -> list[KerasTensor]:
        return _tensors((self.args, self.kwargs))


@dataclass(frozen=True)
class BackboneGraph:
    """A built backbone."""

    pixels: KerasTensor
    steps: list[Step]
    ends: list[int]  # how many steps lie before the end of each stage

    @property
    def stages(self) -> list[KerasTensor]:
        """Each stage's output."""
        return [self.steps[end - 1].output for end in self.ends]

    def last_steps(self, stages: int) -> list[Step]:
        """The steps of the last `stages` stages."""
        starts = [0, *self.ends]
        return self.steps[starts[-stages - 1] :]

    def without_last(self, stages: float) -> BackboneGraph:
        """A shorter backbone. A fraction of a stage goes as nearly as whole blocks allow."""
        if not stages:
            return self
        starts = [0, *self.ends]
        wanted = np.interp(len(self.ends) - stages, range(len(starts)), starts)
        # Not between a layer and its normalisation or activation.
        after_layer = (layers.BatchNormalization, layers.Activation, layers.ReLU)
        block_ends = [
            end
            for end in _cut_points(self.steps)[:-1]
            if not isinstance(self.steps[end].operation, after_layer)
        ]
        last = min([*self.ends, *block_ends], key=lambda end: abs(end - wanted))
        ends = [end for end in self.ends if end < last]
        return BackboneGraph(self.pixels, self.steps[:last], [*ends, last])

    def folded(self) -> BackboneGraph:
        """The same function, with BatchNorm folded into the convolutions before it."""
        steps = fold_batch_norm(self.steps, keep=self.stages)
        end_of = {id(step.output): end for end, step in enumerate(steps, 1)}
        return BackboneGraph(self.pixels, steps, [end_of[id(stage)] for stage in self.stages])


def _tensors(structure: object) -> list[KerasTensor]:
    return [item for item in keras.tree.flatten(structure) if isinstance(item, KerasTensor)]


def nested_layers(operation: keras.Operation) -> list[keras.Layer]:
    """A layer, followed by the layers inside it at any depth. A plain operation has none.

    This is tfcomp's one call to a private method of Keras, which lists the layers of a model but
    not those inside a custom layer, such as a transformer block. A test covers it.
    """
    return operation._flatten_layers() if isinstance(operation, keras.Layer) else []


def trace(model: keras.Model, start: KerasTensor) -> list[Step]:
    """The calls of a model with one input and one output, in order, as applied to `start`.

    Models inside the model are opened up, so that a stage can end inside one.
    """
    steps: list[Step] = []

    def chain(members: Sequence[keras.Layer], x: KerasTensor) -> KerasTensor:
        for layer in members:
            x = record(layer, x)
        return x

    def record(operation: keras.Operation, *args: object, **kwargs: object) -> object:
        kwargs.pop("training", None)  # a stored value would override the caller's
        if isinstance(operation, keras.Sequential):
            return chain(operation.layers, args[0])
        if type(operation).__name__ == "DINOV2Encoder":
            # KerasHub keeps all the blocks in this one layer, and does not export its class. Its
            # second output, the feature pyramid, is not used.
            x = chain(operation.layers, args[0])
            return x, {f"stage{number + 1}": x for number in range(len(operation.layers))}
        if type(operation).__name__ == "ViTEncoder":  # likewise
            operation.dropout.name = "token_dropout"  # the tail may have a layer called "dropout"
            blocks = [operation.dropout, *operation.encoder_layers, operation.layer_norm]
            return chain(blocks, args[0])
        if isinstance(operation, keras.Model):
            steps.extend(trace(operation, _tensors(args)[0]))
        else:
            steps.append(Step.call(operation, *args, **kwargs))
        return steps[-1].output

    # The clone of a compiled model would allocate an optimizer's state, and that of a model with a
    # dict for input would warn of its tensors' names. A plain model on the same graph does neither.
    if model.compiled or not isinstance(model.input, KerasTensor):
        model = keras.Model(model.inputs[0], model.output)
    # Cloning makes each of the model's calls again, through `record`. The clone is not needed.
    keras.models.clone_model(
        model,
        input_tensors=start,
        clone_function=lambda operation: operation,
        call_function=record,
    )
    return steps


def replay(steps: Sequence[Step], known: dict[int, KerasTensor]) -> None:
    """Make the calls again. `known` maps the ids of traced tensors to new ones, and grows."""

    def substitute(item: object) -> object:
        return known[id(item)] if isinstance(item, KerasTensor) else item

    for step in steps:
        args, kwargs = keras.tree.map_structure(substitute, (step.args, step.kwargs))
        outputs = _tensors(step.operation(*args, **kwargs))
        known.update(zip(map(id, _tensors(step.output)), outputs, strict=True))


def readable_config(class_name: str, config: Mapping[str, object]) -> dict[str, object]:
    """A layer's config, as its `from_config` takes it."""
    unreadable = _UNREADABLE_KEYS.get(class_name, ())
    return {key: value for key, value in config.items() if key not in unreadable}


def copied(step: Step) -> Step:
    """The step with a copy of its layer and weights."""
    if not getattr(step.operation, "weights", None):
        return step
    kind = type(step.operation)
    layer = kind.from_config(readable_config(kind.__name__, step.operation.get_config()))
    layer(*step.args, **step.kwargs)  # builds it
    layer.set_weights(step.operation.get_weights())
    return replace(step, operation=layer)


def find_stage_ends(steps: Sequence[Step]) -> list[int]:
    """How many steps lie before the end of each stage. The last stage ends with the model.

    A convolutional stage ends at the last cut point of each resolution. A transformer keeps one
    resolution, so its blocks are divided evenly into six stages.
    """
    input_side = steps[0].inputs[0].shape[1]
    end_of_level: dict[int, int] = {}  # a level is how many times the resolution was halved
    residual_width: dict[int, int] = {}
    token_ends = []
    for end in _cut_points(steps):
        step = steps[end - 1]
        if step.output.ndim == 3 and not isinstance(step.operation, layers.Dropout):
            token_ends.append(end)
        elif step.output.ndim == 4:
            _, side, _, width = step.output.shape
            level = round(math.log2(input_side / side))
            if isinstance(step.operation, layers.Add):
                residual_width[level] = width
            # After a residual sum, a map of another width is the next block's expansion.
            if residual_width.get(level, width) == width:
                end_of_level[level] = end

    blocks = token_ends[1:-1]  # without the embedding and the last normalisation
    if blocks and len(token_ends) > len(end_of_level):
        counts = (len(blocks) * n // _TRANSFORMER_STAGES for n in range(1, _TRANSFORMER_STAGES + 1))
        ends = sorted({blocks[max(0, count - 1)] for count in counts})
    else:
        ends = sorted(end for level, end in end_of_level.items() if level > 0)
    return [*ends[:-1], len(steps)]


def _cut_points(steps: Sequence[Step]) -> list[int]:
    """The numbers of steps after which the rest of the model needs only the latest output."""
    last_use = {id(tensor): index for index, step in enumerate(steps) for tensor in step.inputs}
    needed_until = last_use[id(steps[0].inputs[0])]
    points = []
    for index, step in enumerate(steps):
        # Padding belongs to the convolution after it.
        is_padding = isinstance(step.operation, layers.ZeroPadding2D)
        if needed_until <= index and isinstance(step.output, KerasTensor) and not is_padding:
            points.append(index + 1)
        for tensor in _tensors(step.output):
            needed_until = max(needed_until, last_use.get(id(tensor), 0))
    return points


def fold_batch_norm(steps: Sequence[Step], keep: Sequence[KerasTensor] = ()) -> list[Step]:
    """Steps in which each convolution and its BatchNorm are one convolution.

    oneDNN runs that as one kernel. The tensors in `keep` are never folded away.
    """
    uses = Counter(id(tensor) for step in steps for tensor in step.inputs)
    uses.update(map(id, keep))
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
    """One convolution that gives `gamma * (conv(x) - mean) / sqrt(variance + epsilon) + beta`."""
    conv = step.operation
    gamma = norm.gamma.numpy() if norm.scale else 1
    beta = norm.beta.numpy() if norm.center else 0
    factor = gamma / np.sqrt(norm.moving_variance.numpy() + norm.epsilon)
    bias = conv.bias.numpy() if conv.use_bias else 0
    bias = (bias - norm.moving_mean.numpy()) * factor + beta
    kernel = conv.kernel.numpy()

    # The weights are about to be replaced, so no time is spent on random ones.
    config = conv.get_config() | {"use_bias": True}
    if isinstance(conv, layers.DepthwiseConv2D):
        config["depthwise_initializer"] = "zeros"
        factor = factor.reshape(kernel.shape[2:])
    else:
        config["kernel_initializer"] = "zeros"
    merged = type(conv).from_config(config)
    merged.build(step.inputs[0].shape)
    merged.set_weights([kernel * factor, bias])
    return merged
