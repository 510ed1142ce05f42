"""The decimal mark and date order of each column, from the caller, its own cells or the rest of the file."""

from collections.abc import Iterable

from caselore.files.profiles import Profile

_CHOICES = {"number": (".", ","), "date": ("dmy", "mdy")}


def shown_by(profile: Profile, kind: str) -> str | None:
    """The convention that most of the column's telling cells follow. The others are then reported as bad."""
    best = max(_CHOICES[kind], key=lambda choice: profile.hints[f"{kind} {choice}"])
    return best if profile.hints[f"{kind} {best}"] else None


def agreed(profiles: Iterable[Profile], kind: str) -> str | None:
    """The convention of the file, if its columns of this kind show just one."""
    found = {shown_by(profile, kind) for profile in profiles if profile.mostly(kind)} - {None}
    return found.pop() if len(found) == 1 else None
