from dataclasses import dataclass

import pytest

from caselore import InputError
from caselore.agents import Extractor

pytest.importorskip("jq")


def test_expressions_and_functions_mix():
    extract = Extractor(
        {"trade": ".job.trade", "tags": "[.tags[].name]", "absent": ".nothing", "none": "empty", "keys": len}
    )
    payload = {"job": {"trade": "plumbing"}, "tags": [{"name": "urgent"}]}
    assert extract(payload) == {"trade": "plumbing", "tags": ["urgent"], "keys": 2}


def test_expressions_read_dataclasses_but_not_other_objects():
    @dataclass
    class Deps:
        user: str
        client: object

    class Client:
        def __repr__(self):
            return "Client(password='pw')"

    extract = Extractor({"user": ".context.user", "client": ".context.client"})
    assert extract({"context": Deps("a", Client())}) == {"user": "a", "client": "<Client>"}


def test_large_integers_stay_exact():
    big = 2**60 + 1
    assert Extractor({"n": ".n # an id", "all": "[.n]"})({"n": big}) == {"n": big, "all": [big]}


def test_payload_is_never_run_as_jq():
    payload = {"trade": "env.HOME", "note": '\\(1 + 1)" | .'}
    assert Extractor({"trade": ".trade", "note": '"\\(.note)"'})(payload) == payload


@pytest.mark.parametrize("expression", ["env.TEST_SETTING", "$ENV.TEST_SETTING", "1 as $x | $ENV | .TEST_SETTING"])
def test_expressions_cannot_see_the_environment(monkeypatch, expression):
    monkeypatch.setenv("TEST_SETTING", "visible")
    assert Extractor({"found": expression})({}) == {}


@pytest.mark.parametrize("expression", [".a |", 'import "notes" as $notes; $notes'])
def test_bad_expression_is_refused_at_once(expression):
    with pytest.raises(InputError, match=r"'trade'.*not valid jq"):
        Extractor({"trade": expression})


@pytest.mark.parametrize(("expression", "cause"), [("repeat(1)", "several values"), (".a.b", "Cannot index")])
def test_failing_rule_is_named(expression, cause):
    with pytest.raises(InputError, match=f"'trade'.*{cause}"):
        Extractor({"trade": expression})({"a": 1})
