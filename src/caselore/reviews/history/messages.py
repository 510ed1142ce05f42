"""What commit messages and pull request descriptions say: titles, numbers, reviewers and reverts."""

import re

from caselore.reviews.history import records
from caselore.reviews.history.records import Person

_REVIEW = re.compile(r"[ \t]*(?:reviewed[- ]by|reviewers?|approved[- ]by|acked-by)[ \t]*:(.*)", re.IGNORECASE)
_COAUTHOR = re.compile(r"^[ \t]*co-authored-by:(.{1,1000})", re.IGNORECASE | re.MULTILINE)
_OTHER_TRAILER = re.compile(r"\s*[\w -]{1,40}:")
_SIGNED = re.compile(r"^signed-off-by:.*<([^<>\n]+)>", re.IGNORECASE | re.MULTILINE)
_ADDRESS = re.compile(r"[<(\[]?([^\s<>()\[\],;@]{1,100}@[^\s<>()\[\],;@]{1,100})[>)\]]?|<([^<>]{0,100})>")
_SEPARATOR = re.compile(r"[,;]|(?:^|\s)(?:and|&)\s")
_NOBODY = {"", "none", "n/a", "na", "tbd", "tbr", "nobody", "self", "me", "trivial", "jr", "sr"}
_NUMBER = re.compile(r"^Merge pull request #(\d{1,9})\b|^Merged PR (\d{1,9}):|\((?:pull request )?#(\d{1,9})\)$")
_REQUEST = re.compile(r"^See merge request \S*!(\d{1,9})$", re.MULTILINE)
_STOCK = re.compile(r"Merge (pull request #|(remote-tracking )?branch(es)? '|tag '|commit '|[0-9a-f]{7,})|Merged in ")
_NOT_A_TITLE = re.compile(r"[\w-]+-by:|Reviewers?:|See merge request|#|Conflicts:|\* ", re.IGNORECASE)
_REVERTED_COMMIT = re.compile(r"\bThis reverts\s+commit\s+([0-9a-f]{7,64})\b", re.IGNORECASE)
_REVERTED_PULL = re.compile(r"^(?:This )?reverts ((?:[\w.-]+/[\w.-]+)?#\d{1,9})\b", re.IGNORECASE | re.MULTILINE)
_REVERTED_TITLE = re.compile(r'Revert (".+")(?: \(#\d+\))?')


def one_line(text: str, most: int = records.TITLE_CHARS) -> str:
    return " ".join(text.replace("\0", " ").split())[:most]


def subject(message: str) -> str:
    return one_line(message.strip().partition("\n")[0])


def title(message: str) -> str | None:
    """What a merge commit says of its branch, or None if it has only git's stock words."""
    if not _STOCK.match(message):
        return subject(message)
    below = subject(message.partition("\n")[2])
    return below if below and not _NOT_A_TITLE.match(below) else None


def number(message: str) -> int | None:
    """The pull or merge request that a commit closed.

    >>> number('Revert "Cache sessions (#12)" (#15)')
    15
    """
    found = _NUMBER.search(subject(message)) or _REQUEST.search(message)
    return int(next(filter(None, found.groups()))) if found else None


def reverts(message: str) -> list[str]:
    """What a message says it undoes, in the forms of `Past.reverts`."""
    named = _REVERTED_PULL.findall(message) + [each.lower() for each in _REVERTED_COMMIT.findall(message)]
    quoted = _REVERTED_TITLE.fullmatch(title(message) or "")
    return named + ([quoted[1]] if quoted else [])


def is_signed_by(message: str, person: Person) -> bool:
    return person.email.casefold() in map(str.casefold, _SIGNED.findall(message))


def coauthors(message: str) -> list[Person]:
    return [person for line in _COAUTHOR.findall(message) for person in people(line)]


def reviewers(message: str) -> list[Person]:
    r"""Those named in review trailers, which may be lists that wrap anywhere.

    >>> [each.name for each in reviewers("Fix\n\nReviewers: Ann <a@example.org>, Bo\nLi <b@example.org>, @cy")]
    ['Ann', 'Bo Li', 'cy']
    """
    lists: list[str] = []
    is_open = False
    for line in message.splitlines()[1:]:
        if found := _REVIEW.fullmatch(line):
            lists.append(found[1])
            is_open = True
        elif is_open := is_open and _continues(lists[-1], line):
            lists[-1] += f" {line}"
    return [person for each in lists for person in people(each)][: records.REVIEWERS]


def people(text: str) -> list[Person]:
    """Each name and address in a list."""
    found: list[Person] = []
    start = 0
    for address in _ADDRESS.finditer(text):
        *others, name = _names(text[start : address.start()]) or [""]
        found += [*map(Person, others), Person(name, one_line(address[1] or address[2]))]
        start = address.end()
    return [each for each in (*found, *map(Person, _names(text[start:]))) if any(each)]


def _continues(so_far: str, line: str) -> bool:
    if not line.strip() or _OTHER_TRAILER.match(line):
        return False
    return line[0].isspace() or "@" in line or so_far.rstrip()[-1:] in ("", ",")


def _names(text: str) -> list[str]:
    # A quoted name may hold a comma, and brackets hold remarks such as "(docs only)".
    text = re.sub(r'"([^"]{1,100})"', lambda quoted: quoted[1].replace(",", " "), text)
    text = re.sub(r"\([^()]*\)|#\s.*", "", text).replace(" @", ",")
    names = (one_line(each, records.NAME_CHARS).strip(" .@<>") for each in _SEPARATOR.split(text))
    return [name for name in names if name.casefold() not in _NOBODY and len(name.split()) <= 5]
