"""The verb for a garden's named stacks."""

from typing import Annotated

import typer

from caselore.cli.commands import UsageError
from caselore.cli.database import Database
from caselore.cli.terminal import Output
from caselore.cli.verbs.garden import Folder
from caselore.cli.views.phrases import one_line
from caselore.garden import Garden, folders
from caselore.garden.hortora import Profiles


def profile(
    folder: Folder,
    database: Database,
    output: Output,
    name: Annotated[str | None, typer.Argument(help="The profile. Without it, all are listed.")] = None,
    stack: Annotated[str | None, typer.Argument(help="The versions to store, such as 'quarkus:3.36|jdk:26'.")] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Remove the profile.")] = False,
) -> None:
    """List, show, store or delete the stacks that gardenSearch's profile can name."""
    if delete and (name is None or stack is not None):
        raise UsageError("--delete takes a profile's name, and no stack.")
    # First, so that a mistyped folder creates no database.
    folders.checked(folder)
    with database.open(create=stack is not None) as lore:
        profiles = Profiles(Garden(folder, lore, name=database.book))
        if name is not None and stack is not None:
            profiles.put(name, stack)
        found = {each: profiles.get(each) for each in (profiles.names() if name is None else [name])}
        if name is not None and delete:
            profiles.delete(name)
    lines = [f"{'Deleted ' * delete}{one_line(each)}: {one_line(versions)}" for each, versions in found.items()]
    output.show(found, "\n".join(lines) or "The garden has no profile.")
