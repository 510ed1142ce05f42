"""Each answer's probability, by kernel ridge regression among the query's neighbours.

Nothing is fitted in advance. For each query:

1. The neighbours vote for a shortlist of answers, and the nearest problems of each make up a pool.
2. Ridge regression on the pool scores each answer. Unlike a vote, it learns which words and features tell these
   answers apart. Features are weighted by a few gradient steps on the pool's marginal likelihood.
3. Ridge regression gives each problem's leave-one-out scores at no extra cost. They show how a score turns into a
   probability here, including the probability that no known answer is right.
4. If the very same problem has been met before, its answers update those probabilities, and failures lower them.
"""

from typing import NamedTuple

import numpy as np

from caselore.retrieve.arrays import Array
from caselore.reuse.kernel import kernel_weights
from caselore.reuse.suggest.evidence import Evidence

# The pool for a text: the nearest problems, and more for each answer on the shortlist, since words are many and each
# is seldom seen. Without a text the nearest are enough.
_NEAREST, _SHORTLIST, _PER_ANSWER = 30, 7, 30
_VOTE_POWER = 3
# The ridge penalty, which is the variance of the labels' noise. With features it is only where the search starts.
_TEXT_NOISE, _FEATURE_NOISE, _MIN_NOISE = 0.3, 0.1, 0.01
# Where the floor under the texts' kernel starts. It lets features link cases that share no word.
_TEXT_FLOOR = 0.2
# The features' weights start with this sum.
_SHARPNESS = 2.5
# In log space: how many steps the settings take, the longest step, and the pull back to where they started.
_STEPS, _STEP_SIZE, _PENALTY = 3, 0.7, 1.0
# What naive Bayes and the log of the vote add to a text's scores, and the least vote that is reckoned with.
_BAYES_WEIGHT, _VOTE_WEIGHT, _MIN_VOTE = 0.06, 0.03, 0.003
_BLEND_SCALE = 0.85

# The candidate links from scores to probabilities: softmax with a slope, a score that stands for "none of these", and
# a share of the probability that is spread evenly because labels can be wrong.
_SLOPES = np.geomspace(1.5, 16, 10).astype(np.float32)
_NOVELTY_SCORES = np.linspace(-0.3, 1.05, 10).astype(np.float32)
_MISLABELLED = np.array([0.002, 0.03, 0.1, 0.3], np.float32)
_LOG_PRIOR = (
    -0.5 * (np.log(_SLOPES / 6) / 0.4)[:, None, None] ** 2
    - 0.5 * ((_NOVELTY_SCORES - 0.3) / 0.25)[:, None] ** 2
    - np.arange(len(_MISLABELLED))
)
# How often two cases of one problem get their answers independently, before any repeat has been seen, and how many
# repeats that belief is worth. The same words nearly always get the same answer; the same features may well not.
_TEXT_SPREAD, _FEATURE_SPREAD, _SPREAD_STRENGTH = 0.03, 0.5, 2
# Failures count by their kernel with the query to this power, against this much support that is taken on trust.
_FAILURE_POWER, _TRUST = 6, 0.5


class Prediction(NamedTuple):
    """The answers that are worth considering.

    Attributes:
        labels: The answers, ascending.
        probabilities: The probability that each is right. What they leave of 1 is that none is.
        cases: The places in the evidence of the cases that were consulted, the nearest first.
        peers: For each problem nearby, the probability of the best answer when it is predicted from the others.
        peers_right: Whether that answer was its own, from 0 to 1.
    """

    labels: Array
    probabilities: Array
    cases: Array
    peers: Array
    peers_right: Array


def predict(evidence: Evidence) -> Prediction:
    """Weigh the answers of the nearest cases. There must be at least one."""
    pool = _Pool(evidence)
    gram, noise = _kernel(evidence, pool)
    closeness = gram[0, 1:]
    probabilities, peers, peers_right = np.zeros(len(pool.labels)), np.zeros(0), np.zeros(0)
    if len(supported := np.flatnonzero(pool.support.any(axis=1))):
        inner = gram[1:, 1:] if len(supported) == len(closeness) else gram[np.ix_(supported + 1, supported + 1)]
        probabilities, peers, peers_right = _regress(evidence, pool, supported, inner, closeness[supported], noise)
    if pool.against.any():
        probabilities = _allow_for_failures(probabilities, pool, closeness)
    cases = pool.cases[np.argsort(-np.where(pool.is_same, 2, closeness)[pool.problem_of_case], kind="stable")]
    return Prediction(pool.labels, probabilities, cases, peers, peers_right)


class _Pool:
    """The problems that the regression learns from, with a row for each problem and a column for each answer.

    Attributes:
        firsts: The place in the evidence of each problem's first case.
        cases: The places of all their cases.
        problem_of_case: Each of those cases' row here.
        labels: Each column's answer.
        support: How much each problem's cases speak for each answer.
        against: How much they speak against it.
        votes: Each answer's share of the neighbours' vote.
        is_same: Whether each problem is the query's own.
        is_complete: Whether each answer's nearest problems are all here, so that they can predict each other.
    """

    def __init__(self, evidence: Evidence) -> None:
        (problems, firsts), record = evidence.problems, evidence.record
        labels, answers = np.unique(evidence.labels, return_inverse=True)
        # Each problem has one vote, however often it was met.
        shares = record.support / np.maximum(np.bincount(problems, record.support), 1e-9)[problems]
        weights = kernel_weights(evidence.similarities, _VOTE_POWER) * shares * (problems < evidence.tuned.k)
        votes = np.bincount(answers, weights) / max(weights.sum(), 1e-30)

        is_chosen = np.arange(len(firsts)) < (_NEAREST if evidence.texts else evidence.tuned.k)
        is_chosen[problems[evidence.is_same]] = True
        is_complete = np.full(len(labels), not evidence.texts)
        if evidence.texts:
            # Of equal votes, the answer of the nearest case wins, which does not depend on how labels are numbered.
            nearest = np.full(len(labels), len(answers))
            np.minimum.at(nearest, answers, np.arange(len(answers)))
            for answer in np.lexsort((nearest, -votes))[:_SHORTLIST]:
                is_chosen[np.unique(problems[answers == answer])[:_PER_ANSWER]] = True
                is_complete[answer] = True
            is_complete |= np.bincount(answers, ~is_chosen[problems]) == 0

        self.firsts, self.cases = firsts[is_chosen], is_chosen[problems].nonzero()[0]
        self.problem_of_case = (np.cumsum(is_chosen) - 1)[problems[self.cases]]
        present, columns = np.unique(answers[self.cases], return_inverse=True)
        self.labels, self.votes, self.is_complete = labels[present], votes[present], is_complete[present]
        cells, size = self.problem_of_case * len(present) + columns, len(self.firsts) * len(present)
        self.support, self.against = (
            np.bincount(cells, amounts[self.cases], size).reshape(-1, len(present))
            for amounts in (record.support, record.against)
        )
        self.is_same = evidence.is_same[self.firsts]


def _kernel(evidence: Evidence, pool: _Pool) -> tuple[Array, float]:
    """The kernel between every two of the query and the pool's problems, the query first, and the labels' noise."""
    size, shares = len(pool.firsts) + 1, evidence.shares
    noise = (_TEXT_NOISE if evidence.texts else _FEATURE_NOISE) * evidence.tuned.shrinkage
    text_share = sum(shares[name] for name in evidence.texts)
    grams = [shares[name] / text_share * text.gram(evidence.rows[pool.firsts]) for name, text in evidence.texts.items()]
    text_gram = sum(grams[1:], grams[0]) if grams else np.ones((size, size), np.float32)
    # A part in which all are equally far from the query, such as a value that no case has, tells none of them apart.
    chosen = {name: offsets[pool.firsts] for name, offsets in evidence.offsets.items()}
    varying = {name: offsets for name, offsets in chosen.items() if offsets.min() < offsets.max()}
    if not varying:
        return text_gram, noise

    offsets = np.pad(np.array(list(varying.values())), ((0, 0), (1, 0)))
    distances = offsets[:, :, None] - offsets[:, None, :]
    kernel = _ProductKernel(np.abs(distances, out=distances).reshape(len(varying), -1), text_gram)
    weights = np.array([shares[name] for name in varying])
    settings = np.log([*(_SHARPNESS * weights / (weights.sum() + text_share)), _TEXT_FLOOR, noise])
    settings = kernel.improve(settings, pool.support)
    return kernel.grams(settings)[0], float(np.exp(settings[-1])) + _MIN_NOISE


class _ProductKernel(NamedTuple):
    """The texts' kernel, raised by a floor, times exp(-sum of weight * distance) over the features.

    Its settings are the logarithms of each feature's weight, of the floor and of the labels' noise. The higher the
    floor, the less the texts matter.

    Attributes:
        distances: For each feature, the flattened distances among the query and the problems.
        text_gram: The texts' kernel among them, or all ones.
    """

    distances: Array
    text_gram: Array

    def grams(self, settings: Array) -> tuple[Array, Array]:
        """The whole kernel, and its factor for the features."""
        weights, floor = np.exp(settings[:-2]).astype(np.float32), float(np.exp(settings[-2]))
        by_features = np.exp(-(weights @ self.distances)).reshape(self.text_gram.shape)
        return by_features * (self.text_gram + floor) / (1 + floor), by_features

    def improve(self, start: Array, support: Array) -> Array:
        """Automatic relevance determination: a few bounded steps toward a higher marginal likelihood of the answers."""
        counts = np.maximum(support.sum(axis=1), 1)
        targets = (support / counts[:, None]).astype(np.float32)
        targets -= targets.mean(axis=0)
        settings, by_cell = start.copy(), np.zeros_like(self.text_gram)
        for _ in range(_STEPS if targets.any() else 0):
            gram, by_features = self.grams(settings)
            values = np.exp(settings)
            inverse = _inverse(gram[1:, 1:], (values[-1] + _MIN_NOISE) / counts)
            coefficients = inverse @ targets
            # The slope of the log likelihood in each cell of the kernel, with the signal's variance profiled out.
            by_cell[1:, 1:] = len(targets) * (coefficients @ coefficients.T) / np.vdot(coefficients, targets) - inverse
            by_weight = -(self.distances @ (by_cell * gram).ravel())
            by_floor = np.vdot(by_cell, by_features - gram) / (1 + values[-2])
            by_noise = by_cell.diagonal()[1:] @ (1 / counts)
            gradient = np.append(by_weight, [by_floor, by_noise]) * values - _PENALTY * (settings - start)
            settings += _STEP_SIZE * np.tanh(gradient)
        return settings


def _inverse(gram: Array, noise: Array) -> Array:
    return np.linalg.inv(gram + np.diag(noise.astype(np.float32)))


def _regress(
    evidence: Evidence, pool: _Pool, supported: Array, gram: Array, closeness: Array, noise: float
) -> tuple[Array, Array, Array]:
    """Each answer's probability before failures are allowed for, and `Prediction`'s two figures for the peers."""
    support = pool.support[supported]
    counts = support.sum(axis=1)
    targets = (support / counts[:, None]).astype(np.float32)
    inverse = _inverse(gram, noise / np.maximum(counts, 1))
    coefficients = inverse @ targets
    scores, held_out = closeness @ coefficients, targets - coefficients / inverse.diagonal()[:, None]
    if evidence.texts:
        scores = _with_word_evidence(scores, evidence, pool)

    # An answer that only one problem has is, for that problem, an answer that nobody knew.
    n_problems = np.count_nonzero(support, axis=0)
    is_checked = targets @ pool.is_complete > 0.5
    link = _Link.fit(held_out[is_checked], (targets * (n_problems > 1))[is_checked])
    held_out_probabilities = link.likeliest(held_out)
    if len(same := pool.is_same[supported].nonzero()[0]):
        prior = held_out_probabilities[same[0]]
        strength = _prior_strength(support, held_out_probabilities, bool(evidence.texts))
        probabilities = (support[same[0]] + strength * prior) / (counts[same[0]] + strength)
    else:
        probabilities = link.average(scores)
    checked = held_out_probabilities[is_checked]
    right = targets[is_checked][np.arange(len(checked)), checked.argmax(axis=1)]
    return probabilities * (n_problems > 0), checked.max(axis=1), right


def _with_word_evidence(scores: Array, evidence: Evidence, pool: _Pool) -> Array:
    """Add what the pool cannot show: how usual the query's words are among all the cases of each answer."""
    extra = _VOTE_WEIGHT * np.log(pool.votes + _MIN_VOTE)
    for name, text in evidence.texts.items():
        extra += _BAYES_WEIGHT * evidence.shares[name] * text.log_likelihoods(evidence.target.labels, pool.labels)
    # This may reorder the answers, but the best keeps about the score that the regression gave it.
    blended = scores + extra
    best = blended.argmax()
    return np.asarray(scores[best] + _BLEND_SCALE * (blended - blended[best]))


class _Link(NamedTuple):
    """A posterior over the candidate links, of shape (slopes, novelty scores, mislabelled shares)."""

    posterior: Array

    @classmethod
    def fit(cls, scores: Array, truths: Array) -> "_Link":
        """Weigh the links by how well they turn these scores into these truths. What a truth leaves of 1 is "none"."""
        odds = np.exp(_SLOPES[:, None, None] * scores.clip(-2, 2))
        novelty_odds = np.exp(_SLOPES[:, None] * _NOVELTY_SCORES)[:, :, None]
        totals = odds.sum(axis=2)[:, None] + novelty_odds
        problems, answers = truths.nonzero()
        novelty = 1 - truths.sum(axis=1)
        novel = (novelty > 1e-4).nonzero()[0]
        chances = np.concatenate(
            [odds[:, None, problems, answers] / totals[:, :, problems], novelty_odds / totals[:, :, novel]], axis=2
        )
        mixed = _with_mislabelling(chances[:, :, None], _MISLABELLED[:, None], scores.shape[1])
        log_posterior = _LOG_PRIOR + np.log(mixed) @ np.append(truths[problems, answers], novelty[novel])
        posterior = np.exp(log_posterior - log_posterior.max())
        return cls(posterior / posterior.sum())

    def average(self, scores: Array) -> Array:
        """The probabilities for one problem's scores, averaged over the links."""
        odds = np.exp(_SLOPES[:, None, None] * scores.clip(-2, 2))
        totals = odds.sum(axis=2) + np.exp(_SLOPES[:, None] * _NOVELTY_SCORES)
        mixed = _with_mislabelling((odds / totals[:, :, None])[:, :, None], _MISLABELLED[:, None], len(scores))
        return np.asarray(np.tensordot(self.posterior, mixed, 3))

    def likeliest(self, scores: Array) -> Array:
        """The probabilities for many problems' scores, under the link with the posterior's mean settings."""
        slope = self.posterior.sum(axis=(1, 2)) @ _SLOPES
        novelty_score = self.posterior.sum(axis=(0, 2)) @ _NOVELTY_SCORES
        odds = np.exp(slope * scores.clip(-2, 2))
        chances = odds / (odds.sum(axis=1, keepdims=True) + np.exp(slope * novelty_score))
        return _with_mislabelling(chances, self.posterior.sum(axis=(0, 1)) @ _MISLABELLED, scores.shape[1])


def _with_mislabelling(chances: Array, share: Array, n_answers: int) -> Array:
    return np.asarray((1 - share) * chances + share / (n_answers + 1))


def _prior_strength(support: Array, predicted: Array, has_text: bool) -> float:
    """How many cases the regression is worth beside those of the query's own problem: a Dirichlet concentration.

    It is estimated by moments: how often the cases of one problem disagree, over how often they would by chance.
    """
    counts = support.sum(axis=1)
    repeated = counts > 1
    shares, counts = support[repeated] / counts[repeated, None], counts[repeated]
    observed = np.minimum((1 - np.square(shares).sum(axis=1)) * counts / np.maximum(counts - 1, 1), 1).sum()
    by_chance = (1 - (shares * predicted[repeated]).sum(axis=1)).sum()
    assumed = _TEXT_SPREAD if has_text else _FEATURE_SPREAD
    spread = min((observed + _SPREAD_STRENGTH * assumed) / (by_chance + _SPREAD_STRENGTH), 0.9)
    return float(spread / (1 - spread))


def _allow_for_failures(probabilities: Array, pool: _Pool, closeness: Array) -> Array:
    """Scale each answer by how often it worked nearby. Where it would fail, another may be right instead."""
    weights = (closeness / max(closeness.max(), 1e-30)).astype(np.float64) ** _FAILURE_POWER
    support = weights @ pool.support + _TRUST
    reliability = support / (support + weights @ pool.against)
    freed = (1 - reliability) * probabilities / np.maximum(1 - probabilities, 1e-9)
    return np.asarray(reliability * probabilities * (1 + freed.sum() - freed))
