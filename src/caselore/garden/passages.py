"""The part of an entry that best fits a search."""

import re
import unicodedata
from functools import lru_cache
from itertools import pairwise

import Stemmer

from caselore import Text
from caselore.garden.limits import PASSAGE_CHARS

_WHOLE = re.compile(r"@?\w+(?:[.:/-]+\w+)*[+#]*")
_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W_A-Z]+")
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]{3,}")
_ACCENTS = re.compile("[\u0300-\u036f]")
_CLUES = 64


def clues(text: str) -> list[str]:
    """What to look for: identifiers whole, and the roots of words and of identifiers' parts."""
    text = text[:4000]
    words = [*_WHOLE.findall(text), *_PART.findall(_bare(text))]
    words += [a + b for run in _UNSPACED.findall(text) for a, b in pairwise(run)]
    return list(dict.fromkeys(filter(None, map(_root, words))))[:_CLUES]


def best(body: str, wanted: list[str]) -> str:
    """The passage with the most clues, one that few other passages have counting more. Ties go to the first."""
    if len(body) <= PASSAGE_CHARS:
        return body
    passages = _passages(body)
    folded, scores = [_bare(each).casefold() for each in passages], [0.0] * len(passages)
    for clue in wanted:
        places = [place for place, each in enumerate(folded) if clue in each]
        for place in places:
            scores[place] += 1 + 1 / len(places)
    return passages[scores.index(max(scores))].strip("\n ")


def _passages(body: str) -> list[str]:
    """Consecutive pieces, cut before a heading if possible, else between paragraphs, lines, sentences or words."""
    passages, start = [], 0
    while len(body) - start > PASSAGE_CHARS:
        end = start + PASSAGE_CHARS
        for gap, kept in (("\n\n#", 2), ("\n\n", 2), ("\n", 1), (". ", 2), ("。", 1), (" ", 1)):
            if (at := body.rfind(gap, start + PASSAGE_CHARS // 4, end)) >= 0:
                end = at + kept
                break
        passages.append(body[start:end])
        start = end
    return [*passages, body[start:]]


def _bare(text: str) -> str:
    return text if text.isascii() else _ACCENTS.sub("", unicodedata.normalize("NFKD", text))


@lru_cache(8192)
def _root(word: str) -> str:
    # Beside a telling word, search ignores a common one, and so must this.
    if not Text().similarity(f"{word} garden", word):
        return ""
    word = _bare(word).casefold()
    root: str = Stemmer.Stemmer("english", 0).stemWord(word) if word.isalpha() else word
    # A stem such as "entiti" is not part of its word.
    while not word.startswith(root):
        root = root[:-1]
    return root
