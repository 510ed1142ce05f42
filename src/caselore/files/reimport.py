"""Importing a table again without doubling its cases, even if it is now read in another way.

A row with no id gets one from its content, and that depends on how the table was read. So when a casebook lacks some
of a table's rows, the table is also read in the ways that an earlier import may have read it: by the rules of the first
release, and without the options that are given now. A row that is stored under one of those ids keeps it.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from caselore.cases import interchange
from caselore.cases.errors import InputError
from caselore.cases.interchange import Destination
from caselore.cases.literals import name_key
from caselore.cases.schema import Schema
from caselore.files.options import Options
from caselore.files.roles import guessed_role
from caselore.files.source import Source
from caselore.files.streams import Stream

Reader = Callable[[Stream, Options], Source]

# How many ids are looked up at once, which for a casebook on a server is one request.
_LOOKUP_IDS = 1000


def fit_to_casebook(source: Source, read: Reader, stream: Stream, options: Options, book: Destination) -> Source:
    """`source` with the types that the casebook already has, and with the ids under which it has the same rows."""
    if not len(book):
        return source._for_casebook(book)
    stored = book.schema
    if options.known is None and _disagrees(source.schema, stored):
        options, stream = replace(options, known=stored), stream.afresh()
        source = read(stream, options)
    options = replace(options, progress=None)
    if source._numbered is None:
        # A format that is no table may have its own way to tell what the casebook holds.
        return _stored_as_rows(source, read, stream, options, book) or source._for_casebook(book)
    # A column named "id" is the id however the table is read, but a newer rule may have derived or respelled it.
    if source.columns.get("id") == "id" and not stream.used_newer_rule:
        return source
    # Decided now, since the casebook may be closed by the time that the records are read.
    former_ids = _former_ids(source, read, _earlier_readings(stream, options, stored), book)
    if not former_ids:
        return source

    def records() -> Iterator[dict[str, Any]]:
        return (case | {"id": former_ids.get(line, case_id)} for line, case_id, case in _with_ids(source))

    return replace(source, _records=records, _numbered=None)


def _disagrees(inferred: Schema, stored: Schema) -> bool:
    """Whether the casebook has a column as a feature of another type, or one that was not read as a feature at all."""
    shared = inferred.features.keys() & stored.features.keys()
    is_retyped = any(stored.features[name].kind != inferred.features[name].kind for name in shared)
    return is_retyped or not stored.features.keys().isdisjoint(inferred.aliases)


def _former_ids(
    source: Source, read: Reader, readings: Iterable[tuple[Stream, Options]], book: Destination
) -> dict[int, str]:
    """By line, the id under which the casebook has a row, where that is not the id that `source` gives it."""
    former: dict[int, str] = {}
    missing: set[int] | None = None
    for stream, options in readings:
        if missing is None:
            rows = ((line, case_id) for line, case_id, _ in _with_ids(source))
            missing = {line for line, _, is_stored in _look_up(rows, book) if not is_stored}
        if not missing:
            break
        # A reading that fails is one by which the table was never imported.
        with suppress(InputError):
            rows = ((line, case_id) for line, case_id, _ in _with_ids(read(stream, options)) if line in missing)
            former |= {line: case_id for line, case_id, is_stored in _look_up(rows, book) if is_stored}
        missing -= former.keys()
    return former


def _earlier_readings(stream: Stream, options: Options, stored: Schema) -> Iterator[tuple[Stream, Options]]:
    """The other ways in which the table may have got into a casebook with this schema. Read each before the next."""
    features = set(map(name_key, stored.features))
    known_roles = {name_key(name): role for name, role in options.known_roles.items()}

    def had_another_role(roles: Mapping[str, str]) -> bool:
        """Whether one of these columns was a feature, or would get another role if it were not given this one."""
        return any(
            name_key(name) in features or {known_roles.get(name_key(name)), guessed_role(name)} - {None, role}
            for name, role in roles.items()
        )

    yield from _first_release_readings(stream, options)
    plainer = []
    has_new_types = not features.issuperset(map(name_key, options.types))
    if has_new_types or had_another_role({name: role for role, name in options.roles}):
        plainer.append(replace(options, roles=[], types={}))
    if had_another_role(options.known_roles):
        plainer.append(replace(options, roles=[], types={}, known_roles={}))
    for earlier_options in plainer:
        yield (again := stream.afresh()), earlier_options
        yield from _first_release_readings(again, earlier_options)


def _first_release_readings(stream: Stream, options: Options) -> Iterator[tuple[Stream, Options]]:
    """The readings of the first release, if they differ from the one that `stream` has had."""
    if not stream.used_newer_rule:
        return
    yield stream.afresh(first_release=True), options
    # A ticket's summary, which that release took as the problem, has since become a feature as well.
    if options.known and "problem" in stream.derived_columns:
        features = {name: feature for name, feature in options.known.features.items() if not guessed_role(name)}
        if len(features) < len(options.known.features):
            yield stream.afresh(first_release=True), replace(options, known=replace(options.known, features=features))


def _stored_as_rows(source: Source, read: Reader, stream: Stream, options: Options, book: Destination) -> Source | None:
    """The first release's reading, if the casebook has a case for each of the rows that are now attempts at one."""

    def has_any(ids: Iterable[str]) -> bool:
        return any(is_stored for _, _, is_stored in _look_up(enumerate(ids), book))

    if not stream.used_newer_rule or "id" not in stream.derived_columns:
        return None
    if has_any(_own_ids(source)):
        return None
    for earlier_stream, earlier_options in _first_release_readings(stream, options):
        with suppress(InputError):
            earlier = read(earlier_stream, earlier_options)
            # Its rows may have been attempts too, at cases that had another column as their id.
            if has_any((case_id for _, case_id, _ in _with_ids(earlier)) if earlier._numbered else _own_ids(earlier)):
                return earlier
    return None


def _own_ids(source: Source) -> Iterator[str]:
    return (case["id"] for case in source if "id" in case)


def _look_up(rows: Iterable[tuple[int, str]], book: Destination) -> Iterator[tuple[int, str, bool]]:
    """Each line and id, with whether the casebook has a case of that id."""
    remaining = iter(rows)
    while batch := list(islice(remaining, _LOOKUP_IDS)):
        stored = set(book._stored_ids([case_id for _, case_id in batch]))
        yield from ((line, case_id, case_id in stored) for line, case_id in batch)


def _with_ids(source: Source) -> Iterator[tuple[int, str, dict[str, Any]]]:
    """Each case with its line and the id that a casebook gives it. Identical rows are numbered."""
    repeats = Counter[str]()
    for line, case in source._numbered() if source._numbered else ():
        case_id = case.get("id")
        if case_id is None:
            case_id = interchange.content_id(interchange.parse(case))
            repeats[case_id] += 1
            case_id = interchange.numbered_id(case_id, repeats[case_id])
        yield line, case_id, case
