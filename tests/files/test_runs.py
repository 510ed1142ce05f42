import base64
import gzip
import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from caselore import InputError
from caselore.files import read

TRACES = Path(__file__).with_name("traces")
TASK, ERROR, ANSWER = "Run the tests of this repo", "this repo uses pnpm", "The 12 tests pass with pnpm test."
CALLS = [("call_0", {"command": "npm test"}), ("call_1", {"command": "pnpm test"})]


def lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def openai(task=TASK, answer=ANSWER):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": task}]
    for (id, arguments), result in zip(CALLS, [f"Error: {ERROR}", "12 passed"], strict=True):
        call = {"id": id, "type": "function", "function": {"name": "bash", "arguments": json.dumps(arguments)}}
        messages.append({"role": "assistant", "content": "Let me try.", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": id, "content": result})
    return [*messages, {"role": "assistant", "content": answer}]


def anthropic(task=TASK):
    messages = [{"role": "user", "content": [{"type": "text", "text": task}]}]
    for (id, arguments), result in zip(CALLS, [ERROR, [{"type": "text", "text": "12 passed"}]], strict=True):
        call = {"type": "tool_use", "id": id, "name": "bash", "input": arguments}
        messages.append({"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm"}, call]})
        block = {"type": "tool_result", "tool_use_id": id, "content": result, "is_error": result == ERROR}
        messages.append({"role": "user", "content": [block]})
    return [*messages, {"role": "assistant", "content": [{"type": "text", "text": ANSWER}]}]


def responses(task=TASK):
    items = [{"type": "message", "role": "user", "content": [{"type": "input_text", "text": task}]}]
    outputs = [f"Process exited with code 1\nOutput:\n{ERROR}", "Process exited with code 0\nOutput:\n12 passed"]
    for (id, arguments), output in zip(CALLS, outputs, strict=True):
        items.append({"type": "reasoning", "summary": []})
        items.append({"type": "function_call", "call_id": id, "name": "bash", "arguments": json.dumps(arguments)})
        items.append({"type": "function_call_output", "call_id": id, "output": output})
    return [*items, {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER}]}]


def claude_code(task=TASK, session="s1"):
    shared = {"sessionId": session, "cwd": "/home/me/shop", "gitBranch": "main", "timestamp": "2026-03-01T09:00:00Z"}
    records = [
        {"type": "file-history-snapshot", "snapshot": {}},
        {"type": "user", "isMeta": True, "message": {"role": "user", "content": "Caveat"}, **shared},
        {"type": "user", "message": {"role": "user", "content": "<command-name>/clear</command-name>"}, **shared},
    ]
    for number, message in enumerate(anthropic(f"<system-reminder>Be good</system-reminder>\n{task}")):
        extra = {"id": f"m{number}", "model": "demo-model", "usage": {"input_tokens": 100, "output_tokens": 10}}
        # A reply is written a block at a time.
        for block in message["content"]:
            part = message | {"content": [block]} | (extra if message["role"] == "assistant" else {})
            records.append({"type": message["role"], "uuid": f"{task}{number}", "message": part, **shared})
    return records


def codex():
    context = [{"type": "input_text", "text": "<environment_context>/home/me</environment_context>"}]
    records = [
        ("session_meta", {"id": "s1", "cwd": "C:\\work\\shop", "git": {"branch": "main"}}),
        ("response_item", {"type": "message", "role": "user", "content": context}),
        ("event_msg", {"type": "user_message", "message": TASK}),
        ("turn_context", {"model": "demo-model"}),
        *(("response_item", item) for item in responses()),
        *[("event_msg", {"type": "token_count", "info": {"total_token_usage": {"total_tokens": 330}}})] * 2,
    ]
    return [{"timestamp": "2026-03-01T09:00:00Z", "type": kind, "payload": payload} for kind, payload in records]


def recorded(name):
    return json.loads(gzip.decompress((TRACES / f"{name}.json.gz").read_bytes()))


def spans_of(export):
    return [span for resource in export["resourceSpans"] for scope in resource["scopeSpans"] for span in scope["spans"]]


def as_jaeger(export):
    def tags(holder):
        return [{"key": pair["key"], "value": next(iter(pair["value"].values()))} for pair in holder["attributes"]]

    def convert(span):
        start, end = int(span["startTimeUnixNano"]) // 1000, int(span["endTimeUnixNano"]) // 1000
        failed = [{"key": "error", "value": True}] if "ERROR" in span.get("status", {}).get("code", "") else []
        return {
            **{f"{name}ID": base64.b64decode(span[f"{name}Id"]).hex() for name in ("trace", "span")},
            "references": [{"spanID": base64.b64decode(span.get("parentSpanId", "")).hex()}],
            "logs": [{"fields": tags(event)} for event in span.get("events", ())],
            "operationName": span["name"],
            "startTime": start,
            "duration": end - start,
            "tags": tags(span) + failed,
        }

    return {"data": [{"spans": list(map(convert, spans_of(export)))}]}


def with_indexed_attributes():
    flat = {"gen_ai.request.model": "demo-model", "gen_ai.completion.0.content": ANSWER}
    for number, message in enumerate(openai()[:-1]):
        prefix = f"gen_ai.prompt.{number}."
        flat |= {prefix + key: message[key] for key in ("role", "content", "tool_call_id") if key in message}
        for call in message.get("tool_calls", ()):
            flat |= {
                f"{prefix}tool_calls.0.{key}": value for key, value in (call["function"] | {"id": call["id"]}).items()
            }
    span = {
        "traceId": "ab",
        "spanId": "01",
        "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in flat.items()],
    }
    return {"batches": [{"instrumentationLibrarySpans": [{"spans": [span]}]}]}


def span_by_span(export, alone=False):
    """As a collector's file has them. With `alone`, no span wraps the calls of the model, so each is a trace."""
    spans = [span | {"traceId": span["spanId"]} if alone else span for span in spans_of(export)]
    return lines({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]} for span in spans)


LOGS = {
    "openai record": lines([{"messages": openai()}]),
    "openai indented": json.dumps({"model": "demo-model", "messages": openai()}, indent=2),
    "openai list": json.dumps(openai()),
    "openai lines": lines(openai()),
    "openai array": json.dumps([{"traj": openai()}], indent=1),
    "openai wrapped": json.dumps({"runs": [{"messages": openai()}]}),
    "openai requests": lines(
        {"request": {"messages": openai()[:end]}, "response": {"choices": [{"message": openai()[end]}]}}
        for end in (2, 4, 6)
    ),
    "anthropic record": lines([{"system": "Be brief.", "messages": anthropic()}]),
    "anthropic lines": lines(anthropic()),
    "responses": json.dumps({"input": responses()}),
    "utf-16": lines([{"messages": openai()}]).encode("utf-16"),
    "claude code": lines(claude_code()),
    "codex": lines(codex()),
    "indexed attributes": json.dumps(with_indexed_attributes()),
    "jaeger": json.dumps(as_jaeger(recorded("pydantic-ai")), indent=4),
    "tempo": json.dumps({"trace": recorded("pydantic-ai")}),
    "collector": span_by_span(recorded("pydantic-ai")),
    "a trace for each call": span_by_span(recorded("openllmetry"), alone=True),
    **{name: json.dumps(recorded(name)) for name in ("openinference-openai", "openllmetry", "pydantic-ai")},
}


@pytest.mark.parametrize("name", LOGS)
def test_each_kind_of_log_gives_the_same_run_and_gives_it_once(name, file, memory):
    path = file(LOGS[name], "log")
    source = read(path)
    book = memory.casebook("runs", source.schema)
    book.retain_many(source)
    book.retain_many(read(path))
    (entry,) = book.scan()
    failed, fixed = entry.case.plan
    assert (source.count, entry.revision, entry.case.problem, entry.case.solution) == (1, 1, TASK, ANSWER)
    assert [(step.action, step.params, step.success) for step in entry.case.plan] == [
        ("bash", {"command": "npm test"}, False),
        ("bash", {"command": "pnpm test"}, True),
    ]
    assert ERROR in failed.error
    assert fixed.output.endswith("12 passed")


@pytest.mark.parametrize("name", ["openinference-agents", "openinference-langchain"])
def test_a_frameworks_tool_spans_and_messages_make_one_step_each(name):
    (case,) = read(TRACES / f"{name}.json.gz")
    assert [step["params"] for step in case["plan"]] == [arguments for _, arguments in CALLS]
    assert [step["success"] for step in case["plan"]] == [False, True]
    assert (case["problem"], case["solution"]) == (TASK, ANSWER)


@pytest.mark.parametrize("name", ["claude code", "codex", "jaeger", "openinference-openai", "a trace for each call"])
def test_the_model_is_the_agent_and_tokens_count_once(name, file):
    ((outcome,),) = (case["outcomes"] for case in read(file(LOGS[name])))
    assert outcome["agent"].startswith("demo-model")
    assert outcome["results"] == {"tokens": 330}


def test_role_arguments_name_a_runs_fields_and_a_traces_attributes(file):
    run = {"key": 7, "info": {"ok": "pass", "cost": 0.5}, "who": "bot", "team": "web", "messages": openai()}
    roles = {"id": "key", "success": "info.ok", "agent": "who", "results": ["info.cost"], "types": {"team": "category"}}
    (case,) = read(file(lines([run])), **roles)
    assert (case["id"], case["features"]) == ("7", {"team": "web"})
    assert case["outcomes"] == [{"success": True, "agent": "bot", "results": {"info.cost": 0.5}}]
    (case,) = read(file(LOGS["openllmetry"]), success="passed", meta=["repo"])
    assert (case["outcomes"][0]["success"], case["meta"]["repo"]) == (True, "shop")
    with pytest.raises(InputError, match='Did you mean "who"'):
        read(file(lines([run])), agent="whom")
    with pytest.raises(InputError, match=r'line 1: "team" is "web", not yes, no'):
        read(file(lines([run])), success="team")


@pytest.mark.parametrize(("rewards", "verdicts"), [([1.0, 0.0], [True, False]), ([1, 7], [None, None])])
def test_a_reward_is_the_verdict_only_if_it_is_one_in_every_run(file, rewards, verdicts):
    source = read(file(lines({"reward": reward, "model": "m", "messages": openai()} for reward in rewards)))
    assert [case["outcomes"][0].get("success") for case in source] == verdicts
    assert not source.schema.features


@pytest.mark.parametrize(
    ("records", "count"),
    [
        ([{"messages": openai(answer=answer)} for answer in ("Done: café", "Done: café", "Gave up")], 3),
        (openai("Réparer les tests") + openai("Then fix the linter too"), 2),
        (claude_code("Réparer les tests de ce dépôt") + claude_code("Then fix the linter as well"), 2),
        (codex(), 1),
    ],
)
def test_a_log_imported_at_any_point_of_its_growth_doubles_nothing(records, count, file, memory):
    whole, book = lines(records).encode(), memory.casebook("runs")
    inside_a_letter = whole.find("é".encode()) + 1
    for end in sorted({*range(0, len(whole), 151), inside_a_letter, len(whole)}):
        with suppress(InputError):  # Until there is a run.
            book.retain_many(read(file(whole[:end], "log.jsonl"), format="runs"))
    final = list(read(file(whole, "log.jsonl")))
    assert len(book) == len(final) == count
    assert [book.get(case["id"]).case.solution for case in final] == [case["solution"] for case in final]


def test_a_cut_off_line_and_an_unknown_record_are_reported_and_skipped(file):
    content = lines([*claude_code(), {"type": "novelty"}]).encode() + '{"type": "user", "message": "é'.encode()[:-1]
    source = read(file(content))
    assert source.count == 1
    assert 'Skipped a record of the unknown type "novelty" (line 12).' in source.notes
    assert "Skipped a line that is cut off or is not valid JSON (line 13)." in source.notes


def test_a_folder_gives_the_runs_of_all_its_logs_and_a_resumed_session_none_twice(file, tmp_path):
    (tmp_path / "2026").mkdir()
    file(LOGS["codex"], "2026/rollout.jsonl")
    file(gzip.compress(LOGS["jaeger"].encode()), "trace.json.gz")
    file(lines(claude_code(session="resumed") + claude_code("Then fix the linter as well", "resumed")), "a.jsonl")
    file(lines(claude_code()[:-3]), "b.jsonl")
    file('{"theme": "dark"}', "settings.json")
    source = read(tmp_path)
    assert [case["solution"] for case in source] == [ANSWER] * 4
    assert "Skipped a file that is no log of runs (settings.json)." in source.notes
    assert {case["meta"].get("project") for case in source} == {"shop", None}
    assert f"{TASK}\n\nThen fix the linter as well" in [case["problem"] for case in source]


@pytest.mark.parametrize(
    ("ending", "solution"),
    [
        (["Thanks!", "You're welcome! Have a great day!"], ANSWER),
        (["Great, thank you.", "Thank you for your patience. I'm sorry that it took so long. Goodbye!"], ANSWER),
        (["ok", "If you need anything else, feel free to ask."], ANSWER),
        (
            ["Thanks. How long did it take?", "You're welcome! It took 4 seconds. Hope this helps."],
            "It took 4 seconds.",
        ),
        (["Why?", "Thanks to the lockfile, pnpm is needed."], "Thanks to the lockfile, pnpm is needed."),
    ],
)
def test_a_closing_pleasantry_is_not_the_solution(file, ending, solution):
    closing = [{"role": role, "content": text} for role, text in zip(["user", "assistant"], ending, strict=True)]
    (case,) = read(file(json.dumps(openai() + closing)))
    assert case["solution"] == solution


def test_credentials_are_masked_unless_the_caller_says_otherwise(file):
    secret = "sk-ant-api03-" + "aB3x" * 12
    messages = openai(f"Use the key {secret}", f"I used {secret}")
    messages[3]["content"] = f"Error: bad key {secret}"
    path = file(lines([{"env": {"API_KEY": secret}, "messages": messages}]))
    assert secret not in str(list(read(path)))
    assert str(list(read(path, redact=False))).count(secret) == 4
    assert [set(step) for case in read(path, capture=False) for step in case["plan"]] == [{"action", "success"}] * 2


def test_a_table_with_a_role_column_or_an_ignored_conversation_stays_a_table(file):
    people = [{"role": "user", "content": "Likes tea"}, {"role": "admin", "content": "Likes coffee"}]
    assert set(read(file(lines(people))).columns) == {"role", "content"}
    (case,) = read(file(lines([{"problem": "Leak", "messages": openai()}])), ignore=["messages"])
    assert case == {"problem": "Leak", "features": {}}


JUNK = st.sampled_from(
    [None, True, -1, 1e400, 10**30, "", "\0", "\ud800", "user", "[{", [], [[]], [None], {}, {"type": []}]
)


@settings(max_examples=250, derandomize=True, deadline=None)
@given(st.sampled_from([name for name in LOGS if name != "utf-16"]), st.randoms(use_true_random=False), JUNK)
def test_a_log_with_any_one_value_damaged_is_read_or_refused(tmp_path_factory, name, random, junk):
    try:
        records = [json.loads(LOGS[name])]
    except ValueError:
        records = list(map(json.loads, LOGS[name].splitlines()))
    holder, key = records, random.randrange(len(records))
    while isinstance(holder[key], dict | list) and holder[key] and random.random() < 0.85:
        holder = holder[key]
        key = random.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
    holder[key] = junk
    path = tmp_path_factory.getbasetemp() / "damaged.jsonl"
    path.write_text("\n".join(map(json.dumps, records)))
    with suppress(InputError):
        assert all(case["id"] for case in read(path, format="runs"))
