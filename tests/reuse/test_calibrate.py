import numpy as np
import pytest

from caselore import Category, InputError, Number, Schema


def job(size, cost, kind="a", **outcome):
    return {"features": {"size": size, "kind": kind}, "outcomes": [{"results": {"cost": cost}, **outcome}]}


def priced(count, seed, noise=0.3):
    rng = np.random.default_rng(seed)
    sizes, kinds = rng.lognormal(3, 0.8, count), rng.choice(["a", "b"], count)
    costs = 10 * sizes * np.where(kinds == "a", 1, 3) * rng.lognormal(0, noise, count)
    return [job(*each) for each in zip(sizes.tolist(), costs.tolist(), kinds.tolist(), strict=True)]


@pytest.fixture
def jobs(memory):
    return memory.casebook("jobs", Schema({"size": Number(), "kind": Category()}))


def test_statistics_describe_the_neighbours_with_one_vote_a_case(jobs):
    jobs.retain_many([job(1, 10, success=True), job(1, 20, success=False), job(1, 999, "b")])
    jobs.retain({"features": {"kind": "a"}}, [{"results": {"cost": cost}, "success": True} for cost in (50, 60, 70)])
    answer = jobs.calibrate(features={"kind": "a"})
    cost = answer.stats["cost"]
    assert (cost.count, cost.min, cost.p25, cost.median, cost.p75, cost.max) == (3, 10, 15, 20, 40, 60)
    assert (answer.count, answer.mean_similarity, answer.success_rate) == (3, 1, pytest.approx(2 / 3))
    assert set(cost.precedents) == {match.case.id for match in answer.precedents}
    assert answer.stats["size"].count == 2


def test_fewer_than_ten_cases_give_no_interval_and_say_so(jobs):
    jobs.retain_many(priced(9, 0))
    answer = jobs.calibrate(features={"size": 20})
    assert (answer.stats["cost"].low, answer.stats["cost"].high) == (None, None)
    assert "Fewer than 10 cases have cost" in answer.notes[0]
    jobs.retain_many(priced(1, 1))
    cost = jobs.calibrate(features={"size": 20}).stats["cost"]
    assert cost.low < cost.estimate < cost.high


def test_job_twice_the_size_of_any_seen_costs_twice_as_much(jobs):
    jobs.retain_many(job(size, 10 * size) for size in range(10, 51))
    assert jobs.calibrate(features={"size": 100}).stats["cost"].estimate == pytest.approx(1000, rel=0.05)


@pytest.mark.parametrize("given", [("size", "kind"), ("kind",)])
@pytest.mark.parametrize("coverage", [0.5, 0.8, 0.95])
def test_interval_covers_as_often_as_promised(jobs, coverage, given):
    jobs.retain_many(priced(800, 0))
    held = []
    for case in priced(400, 1):
        asked = {name: case["features"][name] for name in given}
        cost = jobs.calibrate(features=asked, coverage=coverage, track=False).stats["cost"]
        held.append(cost.low <= case["outcomes"][0]["results"]["cost"] <= cost.high)
    assert np.mean(held) == pytest.approx(coverage, abs=0.06)


def test_numeric_feature_is_estimated_from_the_others(jobs):
    jobs.retain_many(job(100 if n % 2 else 5, 1, "ab"[n % 2]) for n in range(30))
    assert jobs.calibrate(features={"kind": "b"}).stats["size"].estimate == pytest.approx(100, rel=0.05)


@pytest.mark.parametrize("costs", [[0] * 12, [7] * 12, [0, 0, 5] * 4, [-3, 4] * 6, [1e-9, 1e90] * 6])
def test_odd_results_still_give_an_ordered_finite_interval(jobs, costs):
    jobs.retain_many(job(n, cost) for n, cost in enumerate(costs))
    for size in (0, 3, -5, 1e99):
        cost = jobs.calibrate(features={"size": size}).stats["cost"]
        assert np.isfinite([cost.low, cost.high]).all()
        assert cost.low <= cost.estimate <= cost.high


def test_agent_narrows_the_evidence(jobs):
    jobs.retain_many(job(n, 10 if n % 2 else 90, agent="cheap" if n % 2 else "dear") for n in range(1, 30))
    assert jobs.calibrate(features={"size": 9}, agent="cheap").stats["cost"].max == 10
    unknown = jobs.calibrate(features={"size": 9}, agent="cheep")
    assert (unknown.count, unknown.stats) == (0, {})
    assert 'Did you mean "cheap"' in unknown.notes[0]


def test_case_is_not_evidence_for_itself(jobs):
    jobs.retain_many(priced(40, 0))
    jobs.retain(job(20, 1e9) | {"id": "odd"})
    before = jobs.calibrate(like="odd").stats["cost"]
    jobs.retain(job(20, 1) | {"id": "odd"})
    assert jobs.calibrate(like="odd").stats["cost"] == before
    assert "odd" not in before.precedents


def test_new_and_corrected_outcomes_change_the_answer_but_feedback_does_not(jobs):
    jobs.retain_many(job(n, 100, success=False) | {"id": f"j{n}"} for n in range(1, 20))
    before = jobs.calibrate(features={"size": 5})
    for _ in range(5):
        jobs.record_feedback("j5", True)
    after = jobs.calibrate(features={"size": 5})
    assert (after.stats, after.success_rate) == (before.stats, 0)
    jobs.record_outcome("j5", True, results={"cost": 900}, key="0")
    assert jobs.calibrate(features={"size": 5}).stats["cost"].max == 900


def test_empty_casebook_and_unrelated_query_say_so(jobs):
    assert jobs.calibrate(features={"size": 1}).notes == ("There are no cases to go by.",)
    jobs.retain_many(priced(20, 0))
    answer = jobs.calibrate(features={"kind": "unheard of"})
    assert (answer.count, answer.stats["cost"].count) == (0, 20)
    assert "No case resembles" in answer.notes[0]


@pytest.mark.parametrize("bad", [{"coverage": 80}, {"k": 0}, {"agent": ""}])
def test_bad_arguments_are_refused(jobs, bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        jobs.calibrate(features={"size": 1}, **bad)


def test_a_subclass_of_number_is_estimated(memory):
    class Area(Number):
        pass

    book = memory.casebook("jobs", Schema({"size": Area(), "kind": Category()}))
    book.retain_many(job(size, cost=n, kind=kind) for n in range(10) for size, kind in ((5, "a"), (50, "b")))
    assert book.calibrate(None, {"kind": "b"}).stats["size"].estimate == pytest.approx(50, rel=0.05)


@pytest.mark.parametrize("count", [30, 300])
def test_route_follows_the_trend_that_calibrate_does(jobs, count):
    sizes = np.random.default_rng(0).uniform(3, 40, count).tolist()
    # The dearer agent mostly takes the larger jobs.
    agents = ["dear" if size > 20 or n % 5 == 0 else "cheap" for n, size in enumerate(sizes)]
    jobs.retain_many(
        job(size, size * (30 if agent == "dear" else 10), agent=agent, success=True)
        for size, agent in zip(sizes, agents, strict=True)
    )
    for size in (2, 20, 60):
        routed = {option.agent: option.results["cost"] for option in jobs.route(None, {"size": size}).options}
        assert routed == pytest.approx({"cheap": 10 * size, "dear": 30 * size}, rel=0.02)
        calibrated = jobs.calibrate(None, {"size": size}, agent="dear").stats["cost"].estimate
        assert calibrated == pytest.approx(routed["dear"], rel=0.02)


@pytest.mark.parametrize("count", [6, 40, 300])
@pytest.mark.parametrize("costs", [(0, 0), (1, 1), (0, 1), (1, 3)])
def test_a_result_that_is_always_the_same_is_estimated_as_just_that(jobs, count, costs):
    jobs.retain_many(job(5 + n / count, costs[n % 2], "ab"[n % 2], agent="ann") for n in range(count * 2))
    for kind, cost in zip("ab", costs, strict=True):
        stat = jobs.calibrate(None, {"kind": kind, "size": 5.5}).stats["cost"]
        assert (stat.low, stat.estimate, stat.high) == (cost, cost, cost)
        assert jobs.route(None, {"kind": kind, "size": 5.5}).options[0].results["cost"] == cost


def test_repeated_sizes_do_not_hide_the_trend(jobs):
    jobs.retain_many(job(size, 10 * size) | {"id": f"{size} {n}"} for size in range(1, 21) for n in range(3))
    for size in (10.5, 40):
        stat = jobs.calibrate(None, {"size": size}).stats["cost"]
        assert stat.estimate == pytest.approx(10 * size, rel=1e-3)
