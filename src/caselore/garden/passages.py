"""The part of an entry that best fits a search."""

from caselore import Text
from caselore.garden.limits import PASSAGE_CHARS


def best(body: str, wanted: frozenset[str]) -> str:
    """The passage with the most `wanted` terms, one that few others have counting more. Ties go to the first."""
    if len(body) <= PASSAGE_CHARS:
        return body
    passages = _passages(body)
    shared, scores = [Text.terms(each) & wanted for each in passages], [0.0] * len(passages)
    for term in sorted(frozenset().union(*shared)):
        places = [place for place, each in enumerate(shared) if term in each]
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
