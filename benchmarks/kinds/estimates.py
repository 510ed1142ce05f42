"""effort-* and cases-*: tables with one positive result. A folder's figure is the mean over its tables."""

from math import log
from statistics import fmean, median

import numpy as np

from kinds.contest import answers
from kinds.data import by_fold, by_time, load


def measure(folder, options):
    errors, coverage = np.mean([table(load(path)) for path in sorted(folder.glob("*.jsonl.gz"))], axis=0)
    return {"median log error": errors, "coverage of 80% intervals": coverage}


def table(cases):
    [result] = cases[0]["outcomes"][0]["results"]
    splits = by_time(cases) if "created_at" in cases[0] else by_fold(cases)
    errors, coverage = [], []
    for column in answers(splits, lambda who, case: who.estimate(case, result), "calibrate", result=result):
        rows = [(case["outcomes"][0]["results"][result], *answer) for case, answer in column]
        errors.append(median(abs(log(max(estimate, 1e-9)) - log(actual)) for actual, estimate, _, _ in rows))
        coverage.append(fmean(low is not None and low <= actual <= high for actual, _, low, high in rows))
    return errors, coverage
