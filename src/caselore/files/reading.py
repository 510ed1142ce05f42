from typing import Any

from caselore.files.source import Source


def read(
    path: Any,
    *,
    id: Any = None,
    problem: Any = None,
    solution: Any = None,
    date: Any = None,
    agent: Any = None,
    success: Any = None,
    results: Any = (),
    meta: Any = (),
    ignore: Any = (),
    types: Any = None,
    weights: Any = None,
    schema: Any = None,
    known: Any = None,
    decimal: Any = None,
    date_order: Any = None,
    encoding: Any = None,
    delimiter: Any = None,
    sheet: Any = None,
    format: Any = None,
    progress: Any = None,
) -> Source:
    raise NotImplementedError
