"""Results as HTML for a notebook, with the bars and intervals that the console draws.

The styles are inline and take the colour of the text, since notebooks strip style sheets and may be light or dark.
"""

from collections.abc import Iterable
from html import escape
from typing import Any

from caselore.cases.format import abbreviate, format_number, replace_surrogates, round_to_interval

_MAX_ROWS, _MAX_PARTS, _MAX_CHARS = 20, 8, 120
_ACCENT, _FAINT = "#2f7ed8", "rgba(128,128,128,.25)"
_CHART_PIXELS = 140


def to_html(result: Any) -> str | None:
    """A result's HTML, or None if it has no view of its own."""
    view = {"Retrieval": _retrieval, "Match": _match, "Calibration": _calibration, "Routing": _routing}
    view["Suggestion"] = _suggestion
    if (draw := view.get(type(result).__name__)) is None:
        return None
    notes = "".join(f"<p><small>Note: {_text(note, 1000)}</small></p>" for note in getattr(result, "notes", ()))
    return f"<div>{draw(result)}{notes}</div>"


def _retrieval(retrieval: Any) -> str:
    return _matches(retrieval.matches) if retrieval.matches else "<p>No case matches.</p>"


def _match(match: Any) -> str:
    return _matches([match])


def _matches(matches: Any) -> str:
    rows = (
        [
            _text(match.case.id),
            _on_one_line(f"{_bar(match.similarity)} {match.similarity:.2f}"),
            _text(match.case.problem or match.case.features)
            + (f"<br><small>{_text(match.case.solution)}</small>" if match.case.solution else ""),
            _breakdown(match),
            f"{match.confidence:.0%}" if match.outcome_count else "",
        ]
        for match in matches[:_MAX_ROWS]
    )
    caption = "In a breakdown, a bar's length is the part's weight, and its fill the part's similarity."
    more = f" The first {_MAX_ROWS} of {len(matches):,} are shown." if len(matches) > _MAX_ROWS else ""
    return _table(["Case", "Similarity", "Problem", "Breakdown", "Confidence"], rows, caption + more)


def _breakdown(match: Any) -> str:
    parts = sorted(match.breakdown.items(), key=lambda pair: -pair[1].weight)[:_MAX_PARTS]
    heaviest = max((part.weight for _, part in parts), default=0) or 1
    return "<br>".join(
        _on_one_line(
            f"{_bar(part.similarity * part.weight / heaviest, part.weight / heaviest)} "
            f"<small>{_text(name, 30)} {'missing' if part.missing else f'{part.similarity:.2f}'}</small>"
        )
        for name, part in parts
    )


def _calibration(calibration: Any) -> str:
    rows = []
    for name, stat in list(calibration.stats.items())[:_MAX_ROWS]:
        low, high = (stat.estimate if end is None else end for end in (stat.low, stat.high))
        left, right = min(stat.min, low, stat.estimate), max(stat.max, high, stat.estimate)
        places = [(number - left) / (right - left) if right > left else 0.5 for number in (low, high, stat.estimate)]
        interval = "none" if stat.low is None else f"{format_number(low)} to {format_number(high)}"
        chart = f"<small>{format_number(left)}</small> {_interval(*places)} <small>{format_number(right)}</small>"
        estimate = format_number(round_to_interval(stat.estimate, stat.low, stat.high))
        rows.append([_text(name), f"<b>{estimate}</b>", interval, _on_one_line(chart), f"{stat.count:,}"])
    rate = (
        ""
        if calibration.success_rate is None
        else f" Similar cases succeeded {calibration.success_rate:.0%} of the time."
    )
    table = _table(
        ["Result", "Estimate", "Interval", "", "Cases"],
        rows,
        f"The line is the estimate, and the shading its interval.{rate}",
    )
    return (table if rows else "<p>There is nothing to estimate.</p>") + _precedents(calibration)


def _routing(routing: Any) -> str:
    rows = (
        [
            f"<b>{_text(option.agent)}</b> (chosen)" if option.agent == routing.agent else _text(option.agent),
            _interval(option.low, option.high, option.success),
            f"{option.success:.0%} ({option.low:.0%} to {option.high:.0%})",
            ", ".join(
                _on_one_line(f"{_text(name, 30)} {format_number(amount)}") for name, amount in option.results.items()
            ),
            f"{option.count:,}",
        ]
        for option in routing.options[:_MAX_ROWS]
    )
    headers = ["Agent", "Chance, 0 to 100%", "Expected (80% interval)", "Results", "Outcomes"]
    return _table(headers, rows, "") + _precedents(routing)


def _suggestion(suggestion: Any) -> str:
    rows = (
        [_text(option.value), _on_one_line(f"{_bar(option.probability)} {option.probability:.0%}")]
        for option in suggestion.options[:_MAX_ROWS]
    )
    answer = "No answer is sure enough." if suggestion.value is None else f"<b>{_text(suggestion.value)}</b>"
    options = _table(["Answer", "Probability"], rows, "") if suggestion.options else ""
    return f"<p>{answer}</p>{options}{_precedents(suggestion)}"


def _precedents(result: Any) -> str:
    return f"<details><summary>Precedents</summary>{_matches(result.precedents)}</details>" if result.precedents else ""


def _table(headers: list[str], rows: Iterable[list[str]], caption: str) -> str:
    def line(tag: str, cells: list[str]) -> str:
        return (
            "<tr>"
            + "".join(f'<{tag} style="text-align:left;vertical-align:top">{cell}</{tag}>' for cell in cells)
            + "</tr>"
        )

    body = "".join(line("td", cells) for cells in rows)
    table = f"<table><thead>{line('th', headers)}</thead><tbody>{body}</tbody></table>"
    return table + (f"<p><small>{caption}</small></p>" if caption else "")


def _on_one_line(html: str) -> str:
    """So that a narrow notebook does not part a bar from its figure."""
    return f'<span style="white-space:nowrap">{html}</span>'


def _bar(fill: float, length: float = 1.0) -> str:
    return _chart(_span(0, length, _FAINT) + _span(0, fill, _ACCENT), _CHART_PIXELS // 2)


def _interval(low: float, high: float, estimate: float) -> str:
    line = _span(min(estimate, 0.985), min(estimate, 0.985) + 0.015, "currentColor")
    return _chart(_span(0, 1, _FAINT) + _span(low, high, _ACCENT) + line, _CHART_PIXELS)


def _chart(spans: str, pixels: int) -> str:
    return f'<span style="display:inline-block;position:relative;width:{pixels}px;height:.7em">{spans}</span>'


def _span(start: float, end: float, colour: str) -> str:
    place = f"left:{start:.1%};width:{max(end - start, 0):.1%}"
    return f'<span style="position:absolute;top:0;bottom:0;{place};background:{colour}"></span>'


def _text(value: Any, max_chars: int = _MAX_CHARS) -> str:
    """A user's value as HTML. Notebooks set what stands between dollar signs as mathematics, unless tags part them."""
    return escape(replace_surrogates(abbreviate(value, max_chars))).replace("$", "<span>$</span>")
