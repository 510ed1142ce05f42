"""Which columns are not features: the id, the problem, the outcome and so on."""

import re
import shlex

from caselore.cases.errors import InputError, quote
from caselore.cases.literals import name_key
from caselore.files.columns import Column
from caselore.files.options import SINGLE_ROLES, Options, named
from caselore.files.streams import Stream

_BY_NAME = {name: name for name in ("id", "problem", "solution", "agent", "success")} | {"created at": "date"}
_LIKE_PROBLEM = re.compile(r"(\w+ )?(description|title|summary)|desc|subject").fullmatch
_BY_PREFIX = {"result.": "result", "meta.": "meta", "feature.": "feature"}
_EXPORTED = {f"case.{part}": part for part in ("status", "plan", "reason", "superseded_by", "status_at")} | {
    f"outcome.{part}": part for part in ("note", "key", "at", "exception")
}


def feature_header(name: str) -> str:
    """The header under which a feature is read back as that feature."""
    key = name_key(name)
    return f"feature.{name}" if key in _BY_NAME or name in _EXPORTED or key.startswith(tuple(_BY_PREFIX)) else name


def assign_named(columns: list[Column], options: Options, stream: Stream) -> None:
    """Give each column the role that the caller, or its own prefix, names."""
    by_header = {column.header: column for column in columns}
    for column in columns:
        for prefix, role in _BY_PREFIX.items():
            if column.header.lower().startswith(prefix) and column.header[len(prefix) :].strip():
                column.role, column.name = role, column.header[len(prefix) :]
        if column.exported and column.header in _EXPORTED:
            column.role = _EXPORTED[column.header]
    given: dict[str, str] = {}
    for role, name in options.roles:
        column = by_header[named(name, by_header, f"--{role}", stream)]
        if given.setdefault(column.header, role) != role:
            raise stream.error(f"it is given to both --{given[column.header]} and --{role}.", column=column.header)
        column.role = "ignored" if role == "ignore" else role
    _assign_known([column for column in columns if column.header not in given], set(given.values()), options, stream)


def _assign_known(columns: list[Column], taken: set[str], options: Options, stream: Stream) -> None:
    known = {name_key(name): role for name, role in options.known_roles.items()}
    features = {name_key(name) for name in (*options.types, *options.weights, *options.declared())}
    reused = []
    for column in columns:
        role = known.get(key := name_key(column.header))
        if role is None or column.exported or (role in SINGLE_ROLES and role in taken):
            continue
        if key not in features:
            column.role = "ignored" if role == "ignore" else role
            taken.add(role)
            reused.append(f"--{role} {shlex.quote(column.header)}")
    if reused:
        stream.notes.append(f"As the casebook has them, took {' '.join(reused)}.")


def candidates(columns: list[Column], options: Options) -> dict[str, Column]:
    """The columns whose names suggest a role that is still free."""
    taken = {column.role for column in columns}
    features = {name_key(name) for name in (*options.types, *options.weights, *options.declared())} - {"problem"}
    found = {
        role: column
        for column in columns
        if column.role == "feature"
        and (role := _BY_NAME.get(name_key(column.header)))
        and role not in taken
        and (column.exported or name_key(column.header) not in features)
    }
    texts = [each for each in columns if each.role == "feature" and _LIKE_PROBLEM(name_key(each.header))]
    if len(texts) == 1 and "problem" not in {*taken, *found}:
        (text,) = texts
        if not text.exported and text.name == text.header and name_key(text.header) not in features:
            found["problem"] = text
    return found


def assign_guessed(guesses: dict[str, Column], stream: Stream) -> None:
    """Give each candidate its role if its values fit."""
    taken = []
    for role, column in guesses.items():
        if column.exported or _fits(role, column):
            column.role = role
            taken.append(f"{quote(column.header)} as the {role}")
        elif name_key(column.header) in _BY_NAME:
            stream.notes.append(
                f"Column {quote(column.header)} is a feature, because not all of it reads as a {role}. "
                f"Pass --{role} to see which row does not."
            )
    if taken:
        stream.notes.append(f"Going by their names, took {', '.join(taken)}.")


def _fits(role: str, column: Column) -> bool:
    profile = column.profile
    if role == "date":
        return profile.mostly("date") or column.has_serial_dates() or not profile.filled
    if role == "problem" and name_key(column.header) != role:
        # A title of single words, such as Mr and Dr, is a category.
        return profile.mostly("text") and any(" " in cell or not cell.isascii() for cell in profile.sample)
    if role != "success":
        return True
    # A few cells that do not fit are slips, to be reported with their lines rather than hidden in a feature.
    convert, misfits = column.converter("verdict"), 0
    for cell in profile.sample:
        try:
            convert(cell)
        except InputError:
            misfits += 1
    return 10 * misfits <= len(profile.sample)
