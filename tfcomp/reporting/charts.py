"""Exhibits as pictures that a page can hold."""

import base64
import io
import warnings

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from PIL import Image

from tfcomp.reporting.exhibits import Grid, Lines, Points

_COLOURS = (
    "#2563eb",
    "#ea580c",
    "#059669",
    "#9333ea",
    "#db2777",
    "#0891b2",
    "#ca8a04",
    "#4d7c0f",
    "#b91c1c",
    "#475569",
)
_STYLE = {
    "text.parse_math": False,  # a class may be called "$x$"
    "axes.formatter.useoffset": False,
    "svg.fonttype": "none",  # the browser has fonts for every script
    "svg.hashsalt": "tfcomp",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#94a3b8",
    "axes.prop_cycle": cycler(color=_COLOURS),
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), "#334155"),
}


def _address(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def picture(image: Image.Image) -> str:
    image.convert("RGB").save(data := io.BytesIO(), "JPEG", quality=88, subsampling=0)
    return _address("jpeg", data.getvalue())


def _label(name: object, most: int = 28) -> str:
    text = "".join(letter for letter in str(name) if letter.isprintable())
    return text if len(text) <= most else f"{text[: most // 2 - 1]}\u2026{text[-most // 2 :]}"


def chart(exhibit: Lines | Points | Grid) -> str:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure((5.6, 3.4))
        axes = figure.subplots()
        _grid(axes, exhibit) if isinstance(exhibit, Grid) else _series(axes, exhibit)
        axes.set(xlabel=exhibit.axes[0], ylabel=exhibit.axes[1])
        figure.savefig(
            data := io.BytesIO(),
            format="svg",
            bbox_inches="tight",
            dpi=150,
            metadata={"Date": None, "Creator": None},
        )
    return _address("svg+xml", data.getvalue())


def _series(axes: Axes, exhibit: Lines | Points) -> None:
    drawn = []
    for x, y in exhibit.series.values():
        if isinstance(exhibit, Lines):
            drawn += axes.plot(
                x, y, marker="o" if len(x) < 16 else "", markersize=3.5, linewidth=1.6
            )
        else:
            drawn += axes.plot(
                x,
                y,
                "o",
                markersize=3 if len(x) > 1 else 7,
                alpha=0.8,
                markeredgewidth=0,
                rasterized=len(x) > 50,
            )
    if isinstance(exhibit, Lines) and exhibit.log_x:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
    if 1 < len(drawn) <= 12:
        axes.legend(
            drawn,
            list(map(_label, exhibit.series)),
            frameon=False,
            fontsize=8,
            loc="upper left",
            bbox_to_anchor=(1, 1),
        )
    axes.grid(color="#e2e8f0", linewidth=0.6)
    axes.tick_params(
        "x",
        labelrotation=30 * (np.asarray(next(iter(exhibit.series.values()))[0]).dtype.kind == "M"),
    )


def _grid(axes: Axes, grid: Grid) -> None:
    shown = axes.imshow(grid.values, cmap="Blues", aspect="auto", interpolation="none")
    axes.figure.colorbar(shown, ax=axes, fraction=0.04).outline.set_visible(False)  # type: ignore[operator]
    for axis, names in ((axes.xaxis, grid.columns), (axes.yaxis, grid.rows)):
        step = 1 + len(names) // 22
        axis.set_ticks(range(0, len(names), step), list(map(_label, names[::step])), size=8)
    for label in axes.get_xticklabels():
        label.set(rotation=45, ha="right", rotation_mode="anchor")
    for (row, column), value in np.ndenumerate(grid.values) if grid.values.size <= 64 else ():
        axes.text(
            column,
            row,
            f"{value:.2f}",
            ha="center",
            va="center",
            size=8,
            color="w" if np.asarray(shown.norm(value)) > 0.6 else "k",
        )
