import json
import random

import pytest

from caselore import Case, InputError, Step
from caselore.cases.capture import Capture, reports_error, thread_problem
from caselore.cases.records import solution_outcomes
from caselore.cases.redaction import MASK, mask_credentials

# Made up, and joined here so that no scanner takes this file for a leak.
RANDOM = "Zq8" + "x7Lm2Vb9Nc4Rt6Yh1Kd3Wf5Gs0Pj8Ua2Ee"


@pytest.mark.parametrize(
    "template",
    [
        *(f"key {prefix}{{}} here" for prefix in ("sk-", "sk-ant-api03-", "sk_live_", "ghp_", "github_pat_", "xoxb-")),
        *(f"({prefix}{{}})" for prefix in ("glpat-", "hf_", "npm_", "AIza", "ya29.", "eyJhbGciOi.eyJzdWIi.")),
        "line\\nghp_{}",
        "curl -H 'Authorization: Bearer {}' https://example.com",
        "Authorization: token {}",
        "Cookie: theme=dark; session={}",
        "curl -s -u admin:{} https://example.com",
        "https://example.com/v1?token={}&page=2",
        "https://example.com/v1?page=2&key={}",
        "export GITHUB_TOKEN={}",
        "AWS_SECRET_ACCESS_KEY = {}",
        "X-Api-Key: {}",
        "deploy --token {} --force",
        "-----BEGIN RSA PRIVATE" + " KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
        "-----BEGIN OPENSSH PRIVATE" + " KEY-----\n{}",
    ],
)
def test_token_is_masked_once_and_for_all(template):
    masked = mask_credentials(template.format(RANDOM))
    assert RANDOM[3:20] not in masked
    assert MASK in masked
    assert mask_credentials(masked) == masked


@pytest.mark.parametrize(
    "template",
    [
        "postgres://app:{}@db:5432/shop",
        "PGPASSWORD={} psql",
        "curl -u bob:{} https://example.com",
        "DB_PASS={}",
        '{{"password": "{}", "user": "ann"}}',
        '"{{\\"client_secret\\":\\"{}\\"}}"',
        "password: {}",
        "my password is {}",
        "mysql -u root -p{} shop",
        "login --password {} --user ann",
    ],
)
def test_password_is_masked_and_the_rest_is_kept(template):
    assert mask_credentials(template.format("hunter2")) == template.format(MASK)


@pytest.mark.parametrize(
    "text",
    [
        "npm test && git checkout 3f786850e387550fdab836ed7e6dc881de23001b",
        "Invalid password: too short. The password is wrong.",
        "SyntaxError: Unexpected token: export",
        "max_tokens=4096, token=ETH, sort_key=created_at, PWD=/home/ann/project2",
        "export API_KEY=$API_KEY; curl -H 'Authorization: Bearer $TOKEN' -H 'X-Api-Key: ${KEY}'",
        "pip install scikit-learn sk-learn-extra-estimators; npm_config_registry_timeout_ms",
        "reservation 4WQ150 for mia_li_3668, id 123e4567-e89b-12d3-a456-426614174000",
        "Basic authentication failed for https://example.com:8080/a@b; mkdir -p build",
        'password = request.form["password"]; secret = getpass(); passwd = read(path)',
        "OpenAI(api_key=api_key); self.password = password; secret_key = settings.SECRET_KEY",
        "def connect(api_key: Optional[str] = None)",
        "SELECT 1 WHERE password = ? OR password=%s; ALTER TABLE orders DROP CONSTRAINT pk_customer_orders_2024",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert mask_credentials(text) == text


@pytest.mark.parametrize("secret", ["password", "my.pass", "Tr0ub(4dor", "abc[9x", '"getpass()"'])
def test_password_that_only_resembles_code_is_masked(secret):
    assert mask_credentials(f"DB_PASSWORD={secret}").replace('"', "") == f"DB_PASSWORD={MASK}"


@pytest.mark.parametrize(
    ("output", "is_error"),
    [
        ({"status": 403, "message": "Forbidden"}, True),
        ({"statusCode": 503}, True),
        ({"errors": [{"message": "No such field"}], "data": None}, True),
        ({"status": 200, "errors": []}, False),
        ({"files": 3, "errors": ["unused import"]}, False),
    ],
)
def test_http_and_graphql_errors_are_failures(output, is_error):
    assert reports_error(json.dumps(output)) == is_error


def test_arguments_are_masked_by_their_names_at_any_depth():
    arguments = {"user": "ann", "auth": {"password": "open sesame", "token": RANDOM}, "token": "ETH", "max_tokens": 5}
    step = Capture().tool_step("login", json.dumps(arguments | {"argv": ["x", "--api-key", "abc"]}), "ok")
    assert step.params == arguments | {"auth": {"password": MASK, "token": MASK}, "argv": ["x", "--api-key", MASK]}


def test_credential_is_not_cut_out_of_recognition_wherever_it_lies():
    for offset in range(440, 520, 7):
        padding = "word " * 200
        output = f"{padding[:offset]} ghp_{RANDOM} {'filler ' * 9000} ghp_{RANDOM} {padding[:offset]}"
        kept = Capture().tool_step("cat", {"text": output}, output)
        assert len(kept.output) == len(kept.params["text"]) == 1000
        assert RANDOM[:4] not in kept.output + kept.params["text"]
        assert RANDOM[-4:] not in kept.output + kept.params["text"]


def test_callers_redactor_is_added_and_masking_and_capture_can_be_turned_off():
    call = ("mail", {"to": "ann@example.com", "api_key": "abc"}, "Error: ann@example.com bounced")
    own = Capture(lambda text: text.replace("ann@example.com", "<mail>")).tool_step(*call)
    assert (own.params, own.error) == ({"to": "<mail>", "api_key": MASK}, "Error: <mail> bounced")
    assert Capture(False).tool_step(*call).params == call[1]
    assert Capture(capture=False).tool_step(*call) == Step(action="mail", success=False)


@pytest.mark.parametrize("redactor", [lambda text: None, lambda text: {}[text]])
def test_redactor_that_fails_lets_nothing_through(redactor):
    with pytest.raises(InputError, match="redact") as refusal:
        Capture(redactor).text("private words")
    assert "private" not in str(refusal.value)


@pytest.mark.parametrize(
    "output",
    [
        "Error: this repo uses pnpm",
        "error[E0425]: cannot find value",
        "ERROR this repo uses pnpm",
        "fatal: not a git repository",
        "Failed to connect",
        "npm ERR! missing script",
        "Traceback (most recent call last):\n  File",
        "requests.exceptions.ConnectionError: refused",
        "bash: line 1: pnpm: command not found",
        "cat: notes.txt: No such file or directory",
        "Exit code 1\nthis repo uses pnpm",
        "this repo uses pnpm\n[exit code: 2]",
        "exit 1: this repo uses pnpm",
        '{"error": "no such user"}',
        '{"output": "", "metadata": {"exit_code": 127}}',
        {"ok": False},
    ],
)
def test_result_that_reports_an_error_is_a_failed_step(output):
    step = Capture().tool_step("bash", {}, output)
    assert (step.success, step.output) == (False, None)
    assert step.error


@pytest.mark.parametrize(
    "output",
    [
        "",
        "12 passed, 0 failed",
        "Errors: 0",
        "Error handling is in app.py",
        "Exit code: 0\nError: printed by a test that passed",
        '{"error": null, "status": "failed", "rows": []}',
        "app.py:3: raise ValueError: bad",
        ["Error: a row of data"],
    ],
)
def test_result_that_only_mentions_errors_is_no_failure(output):
    assert not reports_error(output)


def test_whatever_a_model_writes_becomes_a_step_that_can_be_stored(memory):
    rng, book = random.Random(0), memory.casebook("runs")
    leaves = [None, True, 10**400, float("nan"), "\ud800", "\0", "x" * 50_000, b"bytes", '{"a":', "", 1.5]

    def value(depth):
        if depth == 0 or rng.random() < 0.3:
            return rng.choice(leaves)
        return rng.choice([[value(depth - 1) for _ in range(2)], {rng.choice(leaves[4:]): value(depth - 1)}])

    deep = "[" * 100 + "]" * 100
    steps = [Capture().tool_step("tool", value(4), value(4)) for _ in range(60)]
    steps += [Capture().tool_step("", f'{{"a": {deep}}}'), Capture().tool_step("wide", {n: n for n in range(9999)})]
    assert max(len(json.dumps(step.params, ensure_ascii=False)) for step in steps) < 12_000
    assert book.get(book.retain(Case(problem="p", plan=steps))).case.plan == tuple(steps)


def test_very_long_run_fits_in_a_case_and_keeps_its_errors():
    steps = [Step(action="read", params={"path": "p" * 900}, output="o" * 900)] * 1200
    plan = Capture(False).plan([Step(action="test", params={"cmd": "npm test"}, error="Use pnpm"), *steps])
    assert (len(plan), plan[0].error, plan[0].params, plan[0].success) == (1201, "Use pnpm", {"cmd": "npm test"}, False)
    assert len(json.dumps([step.to_dict() for step in plan])) < 1_000_000


def test_turn_carries_the_opening_task_and_the_latest_turns():
    turns = ["Hi", "Refund my order", "It is 1182", "Also change my address", "To Mill Lane", "Yes, please"]
    assert thread_problem(turns).split("\n\n") == [turns[1], *turns[3:]]
    assert thread_problem(turns[1:2] * 3) == turns[1]
    assert len(thread_problem(["word " * 9999, "Yes"])) < 700


def test_failed_try_is_stored_as_one_and_does_not_judge_the_solution(lore):
    book, copy = lore.casebook("runs"), lore.casebook("copy")
    outcomes = [{"success": False, "passed_on": True}, {"success": True, "key": "try-1"}]
    book.retain({"id": "x", "problem": "The disk is full"}, outcomes)
    copy.retain_many(book.export())
    assert [outcome.success for outcome in solution_outcomes(copy.get("x").outcomes)] == [True]
