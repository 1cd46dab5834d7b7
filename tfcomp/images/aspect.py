"""Where an image lies in the network's input, when it is stretched, padded or cropped.

The arithmetic is in whole numbers, so that Python and an exported graph agree to the pixel. In a
graph, the sizes are scalar tensors.
"""

from collections.abc import Callable
from typing import NamedTuple

type Size = tuple[int, int]  # height and width
type Clip = Callable[[int, int, int], int]


class Box(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    @property
    def bottom(self) -> int:
        return self.top + self.height

    @property
    def right(self) -> int:
        return self.left + self.width

    def margins(self, height: int, width: int) -> list[tuple[int, int]]:
        """The padding of each axis of `(height, width, channels)` around the box."""
        return [(self.top, height - self.bottom), (self.left, width - self.right), (0, 0)]


def _clip(value: int, least: int, most: int) -> int:
    return min(max(value, least), most)


def placement(aspect: str, image: Size, frame: Size, clip: Clip = _clip) -> tuple[Box, Box]:
    """The part of the image that is kept, and the part of the frame that it is resized to."""
    source = _largest(frame, image, clip) if aspect == "crop" else Box(0, 0, *image)
    target = _largest(image, frame, clip) if aspect == "pad" else Box(0, 0, *frame)
    return source, target


def _largest(shape: Size, within: Size, clip: Clip) -> Box:
    """The largest box of a shape that fits in the middle of another."""
    height = clip((shape[0] * within[1] + shape[1] // 2) // shape[1], 1, within[0])
    width = clip((shape[1] * within[0] + shape[0] // 2) // shape[0], 1, within[1])
    return Box((within[0] - height) // 2, (within[1] - width) // 2, height, width)
