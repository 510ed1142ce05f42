"""Where a routing's figures rest on little."""

from collections.abc import Iterator, Mapping

import numpy as np

from caselore.cases.errors import quote
from caselore.retrieve.arrays import Array
from caselore.retrieve.columns import NumberColumn
from caselore.retrieve.view import View
from caselore.reuse import notes
from caselore.reuse.route.forecast import Forecast


def strangers(judged: Forecast) -> Array:
    """By agent, whether it has had far less of such cases than of the work overall."""
    due = judged.support.sum() * judged.record.counts / judged.record.counts.sum()
    return np.asarray((judged.support < 5) & (due > 3 * (judged.support + 1)))


def about(
    view: View, forecasts: Mapping[str | None, Forecast], costs: Mapping[str, float], codes: Mapping[str, int]
) -> list[str]:
    """`codes` are those of the candidates, the best first."""
    said = list(_about_costs(view, forecasts, costs, codes))
    if (judged := forecasts.get(None)) is None:
        return [*said, "No outcome has been judged yet, so success is the same for all."]
    said += [
        f"{quote(name)} has changed lately on such cases, so its older outcomes count little."
        for name, code in codes.items()
        if judged.changed[code]
    ]
    if new := [quote(name) for name, code in codes.items() if not judged.record.counts[code]]:
        said.append(f"With no judged outcomes, {', '.join(new[:5])} got the figures of all agents pooled.")
    return [*said, *_about_other_work(judged, codes)] if view.query.parts else said


def _about_other_work(judged: Forecast, codes: Mapping[str, int]) -> Iterator[str]:
    (best, code), unfamiliar = next(iter(codes.items())), strangers(judged)
    leads = (
        judged.record.counts[code] and judged.support[code] < 0.5 and judged.support[list(codes.values())].max() >= 1
    )
    if leads:
        yield f"{quote(best)} leads on its record elsewhere. If it cannot do this work, name the candidates."
    if names := [quote(name) for name, each in codes.items() if unfamiliar[each] and not (leads and name == best)]:
        yield f"With few outcomes on such cases, the figures of {', '.join(names[:5])} rest on other work."


def _about_costs(
    view: View, forecasts: Mapping[str | None, Forecast], costs: Mapping[str, float], codes: Mapping[str, int]
) -> Iterator[str]:
    worked = [name for name, code in codes.items() if any(each.record.counts[code] for each in forecasts.values())]
    for result in costs:
        if result not in forecasts:
            yield f"No outcome has the result {quote(result)} yet, so its cost was ignored."
        elif silent := [name for name in worked if not forecasts[result].record.counts[codes[name]]]:
            yield notes.unreported(result, silent)
    if costs.keys() & forecasts.keys() and (outside := [name for name in view.query.parts if _is_outside(view, name)]):
        yield (
            f"Expected results are those of the nearest cases, and do not follow {', '.join(outside[:5])} beyond them. "
            "calibrate does, for one agent at a time."
        )


def _is_outside(view: View, name: str) -> bool:
    column = view.index.columns[name]
    if type(column) is not NumberColumn or not view.schema.parts[name].weight:
        return False
    low, high = column.extent()
    return bool(view.query.parts[name] < low or view.query.parts[name] > high)
