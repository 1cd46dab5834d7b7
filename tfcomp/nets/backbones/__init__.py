"""Backbones, one kind a file. `nets.catalogue` lists them.

These modules import Keras inside their functions, so that a backbone can be chosen and checked
without loading TensorFlow.
"""

from typing import TYPE_CHECKING

from tfcomp.core.errors import InputError
from tfcomp.nets.backbones.base import Backbone, Scaling

if TYPE_CHECKING:
    from tfcomp.nets.graph import BackboneGraph

__all__ = ["Backbone", "Scaling", "build"]

# With a higher momentum, BatchNorm's moving statistics are still stale after a short fine-tune.
_MAX_MOMENTUM = 0.9


def build(backbone: Backbone, size: tuple[int, int], with_top: bool = False) -> BackboneGraph:
    """The calls that lead from uint8 pixels to the backbone's last feature map, cut into stages.

    `with_top` keeps the 1000-way ImageNet layer, whose logits are then the last stage's output.
    """
    import keras

    from tfcomp.nets import graph
    from tfcomp.nets.layers import InputScaling

    scaling = backbone.scaling()
    backbone.check_size(size, with_top)
    try:
        model = backbone.model(size, with_top)
        pixels = keras.Input((*size, 3), dtype="uint8")
        first = graph.Step.call(InputScaling(scaling.scale, scaling.offset, scaling.bgr), pixels)
        steps = [first, *graph.trace(model, first.output)]
    except InputError:
        raise
    except ValueError as error:  # a layer found its input too small
        raise backbone.size_error(size, str(error).strip()[:300]) from None
    for step in steps:
        for layer in graph.nested_layers(step.operation):
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.momentum = min(layer.momentum, _MAX_MOMENTUM)
    return graph.BackboneGraph(pixels, steps, backbone.stage_ends(steps))
