"""One name for each person, however commits, trailers and GitHub spell it."""

import hashlib
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from caselore.reviews.history.git import Git
from caselore.reviews.history.records import Person

_GITHUB = "@users.noreply.github.com"
_BOT_NAME = re.compile(
    r"\[bot\]|(^|[-_ .])(bot|robot)$|^app/|^(dependabot|renovate|greenkeeper|mergify|github-actions|coderabbitai)"
    r"|^(github|gitlab|web-flow|bors|jenkins|codecov|copilot(-[\w-]+)?|gemini-code-assist|gerrit code review)$",
    re.IGNORECASE,
)
_BOT_EMAIL = re.compile(r"\[bot\]@|(^|[-_.+])(bot|robot)@|^actions?@github\.com$", re.IGNORECASE)
_SHARED_EMAIL = re.compile(r"^(no-?reply|none|unknown|root|nobody|you)@|@(localhost|.*\(none\))|^[^@]*$")
# An address that more names than this have used belongs to a team or a machine.
_MOST_NAMES = 3


def is_bot(person: Person) -> bool:
    return bool(_BOT_NAME.search(person.name) or _BOT_EMAIL.search(person.email))


def on_github(login: str, name: str | None = None) -> Person:
    return Person(name or login, login + _GITHUB)


def mailmapped(git: Git | None, people: Iterable[Person]) -> dict[Person, Person]:
    """Each spelling as the repository's .mailmap corrects it."""
    mapped = {each: each for each in people}
    asked = [each for each in mapped if each.email and not re.search("[<>]", each.name + each.email)]
    if git and asked:
        output = git.run("check-mailmap", "--stdin", lines=(f"{name} <{email}>" for name, email in asked))
        for person, line in zip(asked, output.split("\n"), strict=False):
            name, _, email = line.rpartition("<")
            mapped[person] = Person(name.strip(), email.removesuffix(">"))
    return mapped


def mailmap_digest(git: Git) -> str:
    """Changes when any of the places that git reads a mailmap from does."""
    blob = git.ask("config", "--get", "mailmap.blob").lstrip("-") or "HEAD:.mailmap"
    digest = hashlib.sha256(git.ask("rev-parse", "--verify", "--quiet", blob).encode())
    for path in (".mailmap", git.ask("config", "--type=path", "--get", "mailmap.file") or os.devnull):
        with suppress(OSError):
            if (file := Path(git.folder, path)).is_file():
                digest.update(file.read_bytes())
    return digest.hexdigest()


class People:
    """Names by every key that is known to lead to them."""

    def __init__(self, names: Mapping[str, str]) -> None:
        self.names = dict(names)

    @classmethod
    def of_authors(cls, authors: Iterable[Person]) -> "People":
        """Spellings that share a name, an address or a login are one person, called what they are most often."""
        uses = Counter(authors)
        sharing = defaultdict(set)
        for person in uses:
            sharing[person.email.casefold()].add(_folded(person.name))
        keys = {
            each: _keys(each if len(sharing[each.email.casefold()]) <= _MOST_NAMES else Person(each.name))
            for each in uses
        }
        groups: dict[str, set[Person]] = {}
        for person in uses:
            group = {person}.union(*(groups.get(key, ()) for key in keys[person]))
            groups |= {key: group for member in group for key in keys[member]}
        # A full name is preferred to a login.
        best = {key: max(group, key=lambda each: (" " in each.name, uses[each], each)) for key, group in groups.items()}
        return cls({key: person.name or person.email for key, person in best.items()})

    def find(self, person: Person) -> str | None:
        return next((self.names[key] for key in _keys(person) if key in self.names), None)

    def add(self, person: Person, name: str | None = None) -> str:
        """The name for a spelling that someone typed. It never joins two people, as a mistyped address would."""
        name = self.find(person) or name or person.name or person.email
        for key in _keys(person):
            self.names.setdefault(key, name)
        return name


def _keys(person: Person) -> list[str]:
    """The surest first: a full name, then an address, then a single word."""
    name, email = _folded(person.name), person.email.casefold()
    if email.endswith(_GITHUB):
        address = _folded(email.removesuffix(_GITHUB).rpartition("+")[2])
    else:
        address = "" if _SHARED_EMAIL.search(email) else email
    return list(filter(None, [name, address] if " " in person.name else [address, name]))


def _folded(name: str) -> str:
    """Without case, spacing, punctuation or the accents of Latin letters."""
    return re.sub(r"[\s.,'’_\u0300-\u036f-]", "", unicodedata.normalize("NFKD", name).casefold())
