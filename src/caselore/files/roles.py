"""Which columns of a table are not features: the id, the problem, the outcome and so on."""

import re

from caselore.cases.errors import Argument, InputError, Message, quote
from caselore.cases.literals import name_key
from caselore.files.columns import Column
from caselore.files.grid import EXPORT_MARK
from caselore.files.options import SINGLE_ROLES, Options, find_column, role_argument
from caselore.files.streams import Stream

# The fields of an outcome that only caselore's own CSV has columns for.
OUTCOME_FIELDS = ("note", "key", "at", "exception")
# And those of a case.
CASE_FIELDS = ("plan", "status", "reason", "superseded_by", "status_at")

_ROLE_BY_NAME = {name: name for name in ("id", "problem", "solution", "agent", "success")} | {"created at": "date"}
_ROLE_BY_PREFIX = {"result.": "result", "meta.": "meta", "feature.": "feature"}
_EXPORTED_ROLES = {f"case.{name}": name for name in CASE_FIELDS} | {f"outcome.{name}": name for name in OUTCOME_FIELDS}
_PROBLEM_NAME = re.compile(r"(\w+ )?(description|title|summary)|desc|subject")


def feature_header(name: str) -> str:
    """The header under which a feature is read back as that feature, and not given a role."""
    key = name_key(name)
    looks_like_role = key in _ROLE_BY_NAME or name in _EXPORTED_ROLES or key.startswith(tuple(_ROLE_BY_PREFIX))
    return f"feature.{name}" if looks_like_role else name


def assign_named_roles(columns: list[Column], options: Options, stream: Stream) -> None:
    """Give each column the role that its prefix, the caller or an earlier import names."""
    by_header = {column.header: column for column in columns}
    for column in columns:
        for prefix, role in _ROLE_BY_PREFIX.items():
            if column.header.lower().startswith(prefix) and column.header[len(prefix) :].strip():
                column.role, column.name = role, column.header[len(prefix) :]
        if column.header in _EXPORTED_ROLES and (EXPORT_MARK in by_header or column.header == "case.plan"):
            column.role = _EXPORTED_ROLES[column.header]
    named: dict[str, str] = {}
    for role, name in options.roles:
        column = by_header[find_column(name, by_header, role_argument(role), stream)]
        if (other := named.setdefault(column.header, role)) != role:
            message = Message("it is given to both ", role_argument(other), " and ", role_argument(role), ".")
            raise stream.error(message, column=column.header)
        column.role = "ignored" if role == "ignore" else role
    unnamed = [column for column in columns if column.header not in named]
    _assign_known_roles(unnamed, set(named.values()), options, stream)


def _assign_known_roles(columns: list[Column], taken: set[str], options: Options, stream: Stream) -> None:
    known = {name_key(name): role for name, role in options.known_roles.items()}
    features = options.feature_keys()
    reused: list[str | Argument] = []
    for column in columns:
        role = known.get(key := name_key(column.header))
        if (
            role is None
            or role == "activity"
            or column.exported
            or key in features
            or (role in SINGLE_ROLES and role in taken)
        ):
            continue
        column.role = "ignored" if role == "ignore" else role
        taken.add(role)
        reused += [" ", role_argument(role, column.header)]
    if reused:
        stream.note(Message("As the casebook has them, took", *reused, "."))


def guessed_role(header: str) -> str | None:
    """The role that a column of this name may get when it is given none."""
    key = name_key(header)
    return _ROLE_BY_NAME.get(key, "problem" if _PROBLEM_NAME.fullmatch(key) else None)


def guess_roles(columns: list[Column], options: Options) -> dict[str, Column]:
    """For each role that is still free, the column whose name suggests it."""
    taken, features = {column.role for column in columns}, options.feature_keys() - {"problem"}
    free = [column for column in columns if column.role == "feature"]
    guesses = {
        role: column
        for column in free
        if (role := _ROLE_BY_NAME.get(name_key(column.header)))
        and role not in taken
        and (column.exported or name_key(column.header) not in features)
    }
    texts = [column for column in free if _PROBLEM_NAME.fullmatch(name_key(column.header))]
    if len(texts) == 1 and "problem" not in {*taken, *guesses}:
        (text,) = texts
        if not text.exported and text.name == text.header and name_key(text.header) not in features:
            guesses["problem"] = text
    return guesses


def assign_guessed_roles(guesses: dict[str, Column], stream: Stream) -> None:
    """Give each column its guessed role, if its values fit that."""
    assigned = []
    for role, column in guesses.items():
        # A ticket's date of creation may be in any language, or a Unix time.
        has_unix_times = role == "date" and bool(column.unix_times())
        is_derived_date = role == "date" and column.header in stream.derived_columns
        is_tickets_date = is_derived_date and (has_unix_times or column.has_foreign_dates())
        if column.exported or is_tickets_date or _fits_role(column, role):
            column.role = role
            assigned += [] if column.header in stream.derived_columns else [f"{quote(column.header)} as the {role}"]
        elif column.header in stream.derived_columns:
            column.role = "ignored"
        elif name_key(column.header) in _ROLE_BY_NAME and not has_unix_times:
            reason = f"Column {quote(column.header)} is a feature, because not all of it reads as a {role}."
            stream.note(Message(reason, " Pass ", role_argument(role), " to see which row does not."))
    if assigned:
        stream.note(f"Going by their names, took {', '.join(assigned)}.")


def _fits_role(column: Column, role: str) -> bool:
    profile = column.profile
    if role == "date":
        return profile.is_mostly("date") or column.has_serial_dates() or not profile.filled
    if role == "problem" and name_key(column.header) != role:
        # A title of single words, such as Mr and Dr, is a category.
        return profile.is_mostly("text") and any(" " in cell or not cell.isascii() for cell in profile.sample)
    if role != "success":
        return True
    # A few cells that do not fit are slips, to be reported with their lines rather than hidden in a feature.
    misfits = 0
    for cell in profile.sample:
        try:
            column.to_verdict(cell)
        except InputError:
            misfits += 1
    return 10 * misfits <= len(profile.sample)
