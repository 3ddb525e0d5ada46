"""Runs ipykernel, with a call's own variables, and with tables and charts also given as data."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import sys
from typing import Any

from berm_charts import describe_figure

TABLE_CELLS_MAX = 1_000_000

replaced: dict[str, str | None] = {}


def lend_variables(variables: dict[str, str]) -> None:
    """First puts back what the last call has replaced."""
    while replaced:
        name, value = replaced.popitem()
        os.environ.pop(name, None)
        if value is not None:
            os.environ[name] = value
    replaced.update({name: os.environ.get(name) for name in variables})
    os.environ.update(variables)


def is_a(value: object, module: str, name: str) -> bool:
    """Without importing what the user has not."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def describe(value: Any) -> dict[str, Any]:
    if is_a(value, "pandas", "DataFrame") and value.size <= TABLE_CELLS_MAX:
        return {"application/vnd.berm.data+json": {
            str(name): json.loads(column.to_json(orient="values", date_format="iso",
                                                 double_precision=15, default_handler=str))
            for name, column in value.items()}}
    if is_a(value, "matplotlib.figure", "Figure"):
        return {"application/vnd.berm.chart+json": describe_figure(value)}
    if type(value) in (dict, list):
        return {"application/json": value}
    return {}


def main() -> None:
    # The kernel puts the working directory there instead.
    del sys.path[0]
    app = importlib.import_module("ipykernel.kernelapp").IPKernelApp.instance()
    app.initialize(sys.argv[1:])
    plain = app.shell.display_formatter.format

    def enriched(value: object, *args: Any, **options: Any) -> Any:
        formats, metadata = plain(value, *args, **options)
        # A value that cannot be told in JSON must still be shown in the other ways.
        with contextlib.suppress(Exception):
            if formats:
                formats = {**json.loads(json.dumps(describe(value), allow_nan=False)), **formats}
        # As in E2B, a string's text has no quotes around it.
        if isinstance(value, str) and formats.get("text/plain") == repr(value):
            formats["text/plain"] = str.__repr__(value)[1:-1]
        return formats, metadata

    # Else Image.show() prefers a desktop's viewer, and gives no result.
    with contextlib.suppress(Exception):
        viewers = importlib.import_module("PIL.ImageShow")
        viewers.register(viewers.IPythonViewer, 0)
    app.shell.display_formatter.format = enriched
    app.shell.lend_variables = lend_variables
    app.start()


if __name__ == "__main__":
    main()
