"""Reads the data of a line, scatter, bar, box or pie chart back from a matplotlib figure."""

from __future__ import annotations

import math
import re
import sys
from itertools import takewhile
from typing import Any, Callable, Dict, Iterable

POINTS_MAX = 100_000

Chart = Dict[str, Any]


def label_of(artist: Any, kind: str, index: int) -> str:
    label = str(artist.get_label())
    return f"{kind} {index}" if label.startswith("_") else label


def of_class(artists: Iterable[Any], name: str) -> list[Any]:
    return [artist for artist in artists if type(artist).__name__ == name]


def describe_axes_labels(axes: Any) -> Chart:
    chart: Chart = {}
    for name, label in ("x", axes.get_xlabel()), ("y", axes.get_ylabel()):
        unit = re.search(r"[(\[]([^()\[\]]+)[)\]]\s*$", label)
        chart.update({f"{name}_label": label or None, f"{name}_unit": unit and unit[1]})
    return chart


def scale_of(axis: Any) -> str:
    converter = axis.get_converter() if hasattr(axis, "get_converter") else axis.converter
    return {"matplotlib.dates": "datetime", "matplotlib.category": "categorical"}.get(
        type(converter).__module__, str(axis.get_scale()))


def reader_of(axis: Any) -> Callable[[float], float | str]:
    """Turns matplotlib's numbers back into the dates or categories that they stand for."""
    scale = scale_of(axis)
    if scale == "datetime":
        to_date = sys.modules["matplotlib.dates"].num2date
        return lambda number: str(to_date(number).replace(tzinfo=None).isoformat())
    if scale == "categorical":
        names = {number: str(name) for name, number in axis.units._mapping.items()}
        return lambda number: names.get(number, float(number))
    return float


def describe_points(axes: Any, kind: str, series: list[tuple[str, Any]]) -> Chart:
    read_x, read_y = reader_of(axes.xaxis), reader_of(axes.yaxis)
    chart: Chart = {"type": kind, **describe_axes_labels(axes), "elements": [
        {"label": label, "points": [[read_x(x), read_y(y)] for x, y in points[:POINTS_MAX]
                                    if math.isfinite(x) and math.isfinite(y)]}
        for label, points in series]}
    for name, axis, read in ("x", axes.xaxis, read_x), ("y", axes.yaxis, read_y):
        chart[f"{name}_ticks"] = [read(tick) for tick in axis.get_ticklocs()]
        chart[f"{name}_tick_labels"] = [text.get_text() for text in axis.get_ticklabels()]
        chart[f"{name}_scale"] = scale_of(axis)
    return chart


def find_boxes(axes: Any, axis: Any) -> list[Chart]:
    """matplotlib keeps only a box's strokes, in this order: whiskers, caps, median, outliers."""
    across, along = (0, 1) if axis is axes.xaxis else (1, 0)
    names = dict(zip(axis.get_ticklocs(), (text.get_text() for text in axis.get_ticklabels())))
    lines = list(axes.lines)
    strokes = [(line.get_xydata()[:, across], line.get_xydata()[:, along]) for line in lines]
    boxes = []
    for i in range(len(strokes) - 4):
        if any(len(places) != 2 for places, _ in strokes[i:i + 5]):
            continue
        low, high, *level = strokes[i:i + 5]
        place = low[0][0]
        if (any(other != place for other in (*low[0], *high[0]))
                or not all(at[0] < place < at[1] and to[0] == to[1] for at, to in level)):
            continue
        dots = takewhile(lambda line: line.get_linestyle() == "None", lines[i + 5:])
        outliers = [line.get_xydata()[:, along] for line in dots
                    if line.get_marker() != "^"]  # that one is the mean
        boxes.append({
            "label": names.get(place, f"{place:g}"), "min": float(low[1][1]),
            "first_quartile": float(low[1][0]), "median": float(level[2][1][0]),
            "third_quartile": float(high[1][0]), "max": float(high[1][1]),
            "outliers": [float(value) for values in outliers for value in values]})
    return boxes


def describe_bars(axes: Any, groups: list[Any]) -> Chart:
    elements = []
    for index, group in enumerate(groups):
        upright = group.orientation != "horizontal"
        axis = axes.xaxis if upright else axes.yaxis
        names = [text.get_text() for text in axis.get_ticklabels()]
        # Ticks name the bars only if there is one for each.
        if len(names) != len(group):
            names = [f"{bar.get_center()[0 if upright else 1]:g}" for bar in group]
        elements += [{"group": label_of(group, "Group", index), "label": name, "value": float(size)}
                     for name, size in zip(names, group.datavalues)]
    return {"type": "bar", **describe_axes_labels(axes), "elements": elements}


def describe_content(axes: Any) -> Chart:
    if groups := of_class(axes.containers, "BarContainer"):
        return describe_bars(axes, groups)
    if wedges := of_class(axes.patches, "Wedge"):
        return {"type": "pie", "elements": [
            {"label": wedge.get_label(), "angle": float(wedge.theta2 - wedge.theta1),
             "radius": float(wedge.r)} for wedge in wedges]}
    if boxes := find_boxes(axes, axes.xaxis) or find_boxes(axes, axes.yaxis):
        return {"type": "box_and_whisker", **describe_axes_labels(axes), "elements": boxes}
    if clouds := of_class(axes.collections, "PathCollection"):
        return describe_points(axes, "scatter", [
            (label_of(cloud, "Group", i), cloud.get_offsets()) for i, cloud in enumerate(clouds)])
    if axes.lines:
        return describe_points(axes, "line", [
            (label_of(line, "Line", i), line.get_xydata()) for i, line in enumerate(axes.lines)])
    return {"type": "unknown", "elements": []}


def describe_figure(figure: Any) -> Chart:
    charts = [{"title": axes.get_title() or None, **describe_content(axes)} for axes in figure.axes]
    if len(charts) == 1:
        return charts[0]
    return {"type": "superchart", "title": figure.texts[0].get_text() if figure.texts else None,
            "elements": charts}
