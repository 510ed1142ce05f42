"""A schema, and what an import made of each column."""

from collections.abc import Mapping
from typing import Any

from caselore.cases.features import Feature
from caselore.cases.schema import Schema
from caselore.cases.wording import count, rounded
from caselore.cli.views.drawing import draw, table, text
from caselore.cli.views.phrases import one_line
from caselore.cli.words import stored_name


def show_schema(schema: Schema) -> None:
    rows = [[name, part.to_dict()["type"], *_details(part)] for name, part in schema.parts.items()]
    footer = text(f"Prior {schema.prior:g}, learning rate {schema.learning_rate:g}.")
    draw(table(["part", "type", ">weight", "settings"], rows), "", footer)


def show_import(summary: Mapping[str, Any], schema: Schema) -> None:
    rows = []
    for column, role in summary["columns"].items():
        feature = schema.features.get(stored_name(column.removeprefix("feature."), schema.features) or "")
        rows.append([column, role, *(_details(feature) if feature and feature.kind == role else ("", ""))])
    is_known = summary["changed"] or summary["unchanged"]
    again = f"{summary['changed']:,} changed, {summary['unchanged']:,} unchanged, " if is_known else ""
    heading = (
        f'Imported {count(summary["count"], "case")} into "{summary["casebook"]}": '
        f"{summary['added']:,} new, {again}{summary['total']:,} in all."
    )
    notes = [text(f"Note: {note}") for note in summary["notes"]]
    draw(text(heading, "bold"), "", table(["column", "read as", ">weight", "settings"], rows))
    if notes:
        draw("", *notes)


def _details(feature: Feature) -> tuple[str, str]:
    settings = [
        _setting(name, value) for name, value in feature.to_dict().items() if value and name not in ("type", "weight")
    ]
    return rounded(feature.weight), ", ".join(settings)


def _setting(name: str, value: Any) -> str:
    if value is True:
        return name
    if isinstance(value, list | dict):
        return f"{name} ({len(value)})"
    return f"{name} {rounded(value) if isinstance(value, float) else one_line(value, 40)}"
