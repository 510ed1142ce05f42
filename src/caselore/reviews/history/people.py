"""People in a history: parsing their names, telling bots from them, and giving each person one name."""

import hashlib
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from caselore.reviews.bots import is_bot_name
from caselore.reviews.history.git import Git
from caselore.reviews.history.records import MAX_NAME_CHARS, Person, one_line

_GITHUB_DOMAIN = "@users.noreply.github.com"
# Addresses that say nothing about who someone is.
_PLACEHOLDER_EMAIL = re.compile(r"^(no-?reply|none|unknown|root|nobody|you)@|@(localhost|.*\(none\))|^[^@]*$")
# An address that more names than this have used belongs to a team or a machine.
_MAX_NAMES_PER_EMAIL = 3

# An email address, with or without brackets, or anything else in angle brackets.
_ADDRESS = re.compile(r"[<(\[]?([^\s<>()\[\],;@]{1,100}@[^\s<>()\[\],;@]{1,100})[>)\]]?|<([^<>]{0,100})>")
_NAME_SEPARATOR = re.compile(r"[,;]|(?:^|\s)(?:and|&)\s")
_NOT_NAMES = {"", "none", "n/a", "na", "tbd", "tbr", "nobody", "self", "me", "trivial", "jr", "sr"}
# More words than this are a remark.
_MAX_NAME_WORDS = 5


def parse_people(text: str) -> list[Person]:
    """Each person in a list of names, addresses and logins.

    >>> parse_people("Ann <a@example.org> and @bo")
    [Person(name='Ann', email='a@example.org'), Person(name='bo', email='')]
    """
    people: list[Person] = []
    start = 0
    for address in _ADDRESS.finditer(text):
        *without_address, name = _parse_names(text[start : address.start()]) or [""]
        people += [*map(Person, without_address), Person(name, one_line(address[1] or address[2]))]
        start = address.end()
    people += map(Person, _parse_names(text[start:]))
    return [person for person in people if person.name or person.email]


def _parse_names(text: str) -> list[str]:
    # A quoted name may hold a comma, and brackets hold remarks such as "(docs only)".
    text = re.sub(r'"([^"]{1,100})"', lambda quoted: quoted[1].replace(",", " "), text)
    text = re.sub(r"\([^()]*\)|#\s.*", "", text).replace(" @", " ,")
    names = (one_line(piece, MAX_NAME_CHARS).strip(" .@<>") for piece in _NAME_SEPARATOR.split(text))
    return [name for name in names if name.casefold() not in _NOT_NAMES and len(name.split()) <= _MAX_NAME_WORDS]


def github_user(login: str, name: str | None = None) -> Person:
    """A GitHub account, with the private address that its commits may also use."""
    return Person(name or login, login + _GITHUB_DOMAIN)


def is_bot(person: Person) -> bool:
    return is_bot_name(person.name, person.email)


def apply_mailmap(git: Git | None, people: Iterable[Person]) -> dict[Person, Person]:
    """Each spelling as the repository's .mailmap corrects it."""
    corrected = {person: person for person in people}
    checkable = [person for person in corrected if person.email and not re.search("[<>]", person.name + person.email)]
    if git and checkable:
        output = git.run("check-mailmap", "--stdin", stdin=(f"{name} <{email}>" for name, email in checkable))
        for person, line in zip(checkable, output.split("\n"), strict=False):
            name, _, email = line.rpartition("<")
            corrected[person] = Person(name.strip(), email.removesuffix(">"))
    return corrected


def mailmap_digest(git: Git) -> str:
    """A hash of every place that git reads a mailmap from."""
    blob = git.lookup("config", "--get", "mailmap.blob").lstrip("-") or "HEAD:.mailmap"
    digest = hashlib.sha256(git.lookup("rev-parse", "--verify", "--quiet", blob).encode())
    for path in (".mailmap", git.lookup("config", "--type=path", "--get", "mailmap.file") or os.devnull):
        with suppress(OSError):
            if (file := Path(git.folder, path)).is_file():
                digest.update(file.read_bytes())
    return digest.hexdigest()


class People:
    """One canonical name for each person, however commits, trailers and GitHub spell it.

    Attributes:
        names: The canonical name for each known key. A key is a normalized name, address or login.
    """

    def __init__(self, names: Mapping[str, str]) -> None:
        self.names = dict(names)

    @classmethod
    def from_authors(cls, authors: Iterable[Person]) -> "People":
        """Group the spellings that share a name, an address or a login, and name each group by its commonest."""
        counts = Counter(authors)
        names_by_email = defaultdict(set)
        for person in counts:
            names_by_email[person.email.casefold()].add(_normalize(person.name))

        def trusted_keys(person: Person) -> list[str]:
            is_shared_email = len(names_by_email[person.email.casefold()]) > _MAX_NAMES_PER_EMAIL
            return _lookup_keys(Person(person.name) if is_shared_email else person)

        keys = {person: trusted_keys(person) for person in counts}
        groups: dict[str, set[Person]] = {}
        for person in counts:
            group = {person}.union(*(groups.get(key, ()) for key in keys[person]))
            groups |= {key: group for member in group for key in keys[member]}

        def preference(person: Person) -> tuple[bool, int, Person]:
            # A full name is preferred to a login.
            return " " in person.name, counts[person], person

        best = {key: max(group, key=preference) for key, group in groups.items()}
        return cls({key: person.name or person.email for key, person in best.items()})

    def find(self, person: Person) -> str | None:
        """The canonical name for a spelling, or None if it is unknown."""
        return next((self.names[key] for key in _lookup_keys(person) if key in self.names), None)

    def find_mention(self, text: str) -> str | None:
        """The canonical name for a name, an address or an @login, as people write them in settings."""
        if not (people := parse_people(text)):
            return None
        if known := self.find(people[0]):
            return known
        # Git does not know logins, but a login is often the start of its owner's address.
        start = f"{people[0].name.casefold()}@"
        namesakes = {name for key, name in self.names.items() if key.startswith(start)}
        return namesakes.pop() if len(namesakes) == 1 and not people[0].email else None

    def add(self, person: Person, name: str | None = None) -> str:
        """Learn a spelling, and return its canonical name, which for a new person is `name` or their own.

        This never joins two known people, as a mistyped address otherwise would.
        """
        name = self.find(person) or name or person.name or person.email
        for key in _lookup_keys(person):
            self.names.setdefault(key, name)
        return name


def _lookup_keys(person: Person) -> list[str]:
    """A spelling's keys, the surest first: a full name, then an address, then a name of one word."""
    name, email = _normalize(person.name), person.email.casefold()
    if email.endswith(_GITHUB_DOMAIN):
        # The address is "login@…" or "12345+login@…".
        address = _normalize(email.removesuffix(_GITHUB_DOMAIN).rpartition("+")[2])
    else:
        address = "" if _PLACEHOLDER_EMAIL.search(email) else email
    return list(filter(None, [name, address] if " " in person.name else [address, name]))


def _normalize(name: str) -> str:
    """A name without letter case, spacing, punctuation or the accents of Latin letters."""
    return re.sub(r"[\s.,'’_\u0300-\u036f-]", "", unicodedata.normalize("NFKD", name).casefold())
