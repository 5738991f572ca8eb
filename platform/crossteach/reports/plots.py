"""Charts, as images that a page can hold."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

Points = Sequence[Sequence[float]]
MOST_LINES = 10  # with names. More cannot be told apart.
_STYLE: Any = {
    "svg.fonttype": "none",  # the browser draws the text, and has fonts for any class's name
    "text.parse_math": False,
    "font.family": "sans-serif",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def _chart(draw: Callable[[Any], dict[str, Any]], x: str, y: str) -> str:
    """`draw` returns what the legend names."""
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):  # of glyphs that it need not have
        figure = Figure((4.8, 3.4), layout="constrained")
        named = draw(axes := figure.subplots())
        axes.set(xlabel=x, ylabel=y)
        axes.grid(alpha=0.25)
        if len(named) > 1:
            names = ["".join(filter(str.isprintable, name))[:18] for name in named]
            figure.legend(list(named.values()), names, loc="outside upper center", ncols=3, fontsize=9)
        figure.savefig(out := io.BytesIO(), format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(out.getvalue()).decode()}"


def lines(series: Mapping[str, Points], x: str, y: str) -> str:
    """The first few are named, and the others are grey."""

    def draw(axes: Any) -> dict[str, Any]:
        named: dict[str, Any] = {}
        for number, (name, points) in enumerate(series.items()):
            style = {"marker": "o" if len(points) < 20 else None, "markersize": 4}
            grey = {"color": "0.8", "zorder": 1} if number >= MOST_LINES else {}
            [line] = axes.plot(*zip(*points, strict=True), **style, **grey)
            named |= {} if grey else {name: line}
        return named

    series = {name: points for name, points in series.items() if points}
    return _chart(draw, x, y)


def dots(series: Mapping[str, Points], x: str, y: str, size: float = 8) -> str:
    def draw(axes: Any) -> dict[str, Any]:
        filled = {name: zip(*points, strict=True) for name, points in series.items() if points}
        return {name: axes.scatter(*parts, s=size, alpha=0.6, linewidths=0) for name, parts in filled.items()}

    return _chart(draw, x, y)


def strips(groups: Mapping[str, Sequence[float]], x: str) -> str:
    """A row of dots for each group."""

    def draw(axes: Any) -> dict[str, Any]:
        for place, values in enumerate(groups.values()):
            axes.scatter(values, [place] * len(values), color="C0", alpha=0.7)
        axes.set_yticks(range(len(groups)), [name[:24] for name in groups])
        axes.invert_yaxis()
        return {}

    return _chart(draw, x, "")
