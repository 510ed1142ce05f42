"""plans-*: how like the real actions the proposed ones are."""

from statistics import fmean

from baselines.naive import actions
from rapidfuzz.distance.DamerauLevenshtein import normalized_similarity

from kinds.contest import answers
from kinds.data import by_fold, load


def measure(folder, options):
    columns = answers(by_fold(load(folder / "cases.jsonl.gz")), lambda who, case: who.plan(case), "adapt")
    likeness = [fmean(normalized_similarity(plan, actions(case)) for case, plan in column) for column in columns]
    return {"plan likeness": likeness}
