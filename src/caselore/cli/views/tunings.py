"""A tuning: the error before and after, and the settings now in force."""

from typing import TYPE_CHECKING

from caselore.cases.schema import Schema
from caselore.cases.wording import count
from caselore.cli.views.drawing import bar, draw, noted, table, text

if TYPE_CHECKING:
    from rich.console import RenderableType

    from caselore.revise.tuning import Tuning


def show_tuning(tuning: "Tuning", schema: Schema, *, is_stored: bool) -> None:
    if tuning.before is None or tuning.after is None:
        draw(text(f"Not tuned, with {count(tuning.cases, 'case')}. {tuning.note}"))
        return
    settings, job = tuning.settings, f"{tuning.job} for {tuning.result}" if tuning.result else tuning.job
    change = f"{tuning.after / tuning.before - 1:+.0%}" if tuning.before and tuning.kept else ""
    blocks: list[RenderableType] = [
        text(f"Tuned {job} on {count(tuning.cases, 'case')}. {tuning.note}", "bold"),
        "",
        table(
            ["held out, lower is better", ">before", ">after", ""],
            [[tuning.metric, f"{tuning.before:.4g}", f"{tuning.after:.4g}", change]],
        ),
        "",
    ]
    if settings.weights:
        declared = {name: part.weight for name, part in schema.parts.items() if part.weight}
        learned = {name: settings.weights.get(name, weight) for name, weight in declared.items()}
        before, after = sum(declared.values()), sum(learned.values()) or 1
        rows = [
            [name, f"{declared[name] / before:.2f}", bar(learned[name] / after, "cyan")]
            for name in sorted(learned, key=lambda name: -learned[name])
        ]
        blocks += [table(["share of weight", ">schema", "learned"], rows), ""]
    weights = "" if settings.weights else "The schema's weights, "
    blocks.append(text(f"{weights}{count(settings.k, 'neighbour')}, shrinkage {settings.shrinkage:g}."))
    if tuning.kept and not is_stored:
        blocks += noted(["--from stores nothing. To use these settings, import the file and tune again."])
    draw(*blocks)
