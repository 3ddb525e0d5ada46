"""Reads the data of a line, scatter, bar or pie chart back from a matplotlib figure."""

from __future__ import annotations

import math
import re
from typing import Any, Dict, Iterable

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


def describe_points(axes: Any, kind: str, series: list[tuple[str, Any]]) -> Chart:
    chart: Chart = {"type": kind, **describe_axes_labels(axes), "elements": [
        {"label": label, "points": [[float(x), float(y)] for x, y in points[:POINTS_MAX]
                                    if math.isfinite(x) and math.isfinite(y)]}
        for label, points in series]}
    for name, axis in ("x", axes.xaxis), ("y", axes.yaxis):
        chart[f"{name}_ticks"] = [float(tick) for tick in axis.get_ticklocs()]
        chart[f"{name}_tick_labels"] = [text.get_text() for text in axis.get_ticklabels()]
        chart[f"{name}_scale"] = axis.get_scale()
    return chart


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
