"""text-*: how well a search ranks the judged cases, what feedback adds, and whether a case is found in a long text."""

import math
import random
from contextlib import contextmanager
from statistics import fmean

from baselines.bm25s_peer import Bm25s

import caselore
from kinds.data import load

TOP, BURIED = 10, 40


class Caselore:
    def __init__(self, book):
        self.book = book

    def search(self, text, k, rank="similarity"):
        return [match.case.id for match in self.book.retrieve(text, k=k, rank=rank, track=False).matches]


@contextmanager
def holding(cases, embedder=None):
    with caselore.open(":memory:") as lore:
        book = lore.casebook("benchmark", caselore.Schema(problem=caselore.Text(embedder=embedder)))
        book.retain_many(cases)
        yield Caselore(book)


def ndcg(found, query):
    got, ideal = [query["relevant"].get(key, 0) for key in found], sorted(query["relevant"].values())[::-1][:TOP]
    got, ideal = (sum(grade / math.log2(rank) for rank, grade in enumerate(each, 2)) for each in (got, ideal))
    return got / ideal


def quality(who, queries):
    return fmean(ndcg(who.search(query["text"], TOP), query) for query in queries)


def with_feedback(ours, queries):
    """Each query's nDCG, taken before its own results are rated."""
    for query in queries:
        found = ours.search(query["text"], TOP, "usefulness")
        yield ndcg(found, query)
        for key in found:
            ours.book.record_feedback(key, key in query["relevant"], context=query["text"])


def bury(cases, queries):
    """The cases, with some queries' best answers each hidden in 30 to 100 kB of unjudged ones; and those queries."""
    chance, judged = random.Random(0), {key for query in queries for key in query["relevant"]}
    answers = {max(query["relevant"], key=query["relevant"].get): query for query in queries}
    wanted = dict(chance.sample(list(answers.items()), min(BURIED, len(answers))))
    texts = {case["id"]: case["problem"] for case in cases}
    filler = [text for key, text in texts.items() if key not in judged]
    usual = fmean(map(len, filler))
    for key in wanted:
        parts = chance.choices(filler, k=math.ceil(chance.randint(30_000, 100_000) / usual))
        parts.insert(chance.randint(0, len(parts)), texts[key])
        texts[key] = "\n\n".join(parts)
    return [{"id": key, "problem": text} for key, text in texts.items()], wanted


def recall(who, wanted):
    return fmean(key in who.search(query["text"], TOP) for key, query in wanted.items())


def measure(folder, options):
    cases, queries = load(folder / "cases.jsonl.gz"), load(folder / "queries.jsonl.gz")
    figures, half = {"nDCG@10, bm25s": quality(Bm25s(cases), queries)}, len(queries) // 2
    lengthened, wanted = bury(cases, queries)
    if options.embeddings:
        with holding(cases, "default") as ours:
            figures["nDCG@10, caselore with embeddings"] = quality(ours, queries)
    with holding(cases) as ours:
        figures["nDCG@10, caselore by keywords"] = quality(ours, queries)
        before, alone = quality(ours, queries[half:]), recall(ours, wanted)
        for name in ("new", "repeated"):
            figures[f"Gain from feedback, {name} queries"] = fmean(list(with_feedback(ours, queries))[half:]) - before
    with holding(lengthened) as ours:
        return figures | {
            "Answer in the top 10, standing alone": alone,
            "The same inside a long text": recall(ours, wanted),
            "The same inside a long text, bm25s": recall(Bm25s(lengthened), wanted),
        }
