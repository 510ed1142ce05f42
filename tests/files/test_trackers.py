"""Exports of Jira, ServiceNow and GitHub, with no options."""

import json

import pandas as pd
import pytest

from caselore import InputError
from caselore.files import read

JIRA = """\
Summary,Issue key,Issue id,Status,Created,Description,Labels,Labels,Comment,Comment,Fix Version/s,Size
Login loops for ever,APP-1,10001,Done,13/Mar/26 3:45 PM,It goes back to the form,auth,urgent,Seen twice,Fixed,1.10,3
Export is very slow,APP-2,10002,Open,14/Mar/26 9:00 AM,,csv,,,,1.9,5
Typo on the home page,APP-3,10003,Open,15/Mar/26 9:00 AM,,,,,,,8
Crash in the search box,APP-4,10004,Open,16/Mar/26 9:00 AM,,,,,,,XL
"""
SERVICE_NOW = "number,short_description,description,opened_at\n"
SERVICE_NOW += "INC001,Login loops for ever,It goes back to the form,2026-03-13 15:45:00\n"
ISSUE = {"title": "Login loops for ever", "body": "It goes back to the form", "createdAt": "2026-03-13T15:45:00Z"}
GITHUB = [ISSUE | {"number": 7, "state": "OPEN", "author": {"login": "a"}, "labels": [{"id": "x", "name": "auth"}]}]
JIRA_API = {
    "total": 1,
    "issues": [
        {
            "key": "APP-1",
            "fields": {"summary": ISSUE["title"], "description": ISSUE["body"], "created": ISSUE["createdAt"]},
        }
    ],
}


@pytest.mark.parametrize(
    ("content", "id"),
    [(JIRA, "APP-1"), (SERVICE_NOW, "INC001"), (json.dumps(GITHUB), "7"), (json.dumps(JIRA_API, indent=2), "APP-1")],
)
def test_a_ticket_has_its_key_as_id_and_its_title_and_description_as_problem(content, id, file):
    first, *_ = read(file(content))
    assert (first["id"], first["created_at"]) == (id, "2026-03-13T15:45:00Z")
    assert first["problem"] == "Login loops for ever\n\nIt goes back to the form"


def test_a_total_or_a_rule_does_not_change_how_tickets_are_read(file):
    first, *rest = JIRA.splitlines()
    cases = list(read(file("\n".join([first, "-" + ",-" * 11, *rest, "Total" + "," * 11 + "16"]))))
    assert cases == list(read(file(JIRA)))


def test_jiras_repeated_columns_are_lists_and_its_columns_stay_features(file):
    first, *_ = read(file(JIRA))
    assert first["meta"] == {"Comment": ["Seen twice", "Fixed"]}
    expected = {
        "Labels": ["auth", "urgent"],
        "Fix Version/s": "1.10",
        "Issue key": "APP-1",
        "Summary": "Login loops for ever",
    }
    assert expected.items() <= first["features"].items()
    (issue,) = read(file(json.dumps(GITHUB)))
    assert (issue["features"]["labels"], issue["features"]["author.login"]) == (["auth"], "a")


def test_an_atlassian_document_is_the_description(file):
    words = [{"type": "text", "text": "Ask "}, {"type": "mention", "attrs": {"text": "@ops"}}]
    blocks = [
        {"type": "paragraph", "content": words},
        {"type": "codeBlock", "content": [{"type": "text", "text": "503"}]},
    ]
    fields = {"summary": "Login fails", "description": {"type": "doc", "version": 1, "content": blocks}}
    (case,) = read(file(json.dumps({"issues": [{"key": "ENG-1", "fields": fields}]}), "jira.json"))
    assert case["problem"] == "Login fails\n\nAsk @ops\n503"


@pytest.mark.parametrize(
    ("header", "date"),
    [
        ("Résumé,Clé de ticket,ID de ticket,Description,Création", "19/févr./26"),
        ("Resumo,Chave do item,ID do item,Descrição,Criado", "19/fev/26"),
        ("Resumen,Clave de incidencia,ID de la incidencia,Descripción,Creada", "19/feb/26"),
        ("Zusammenfassung,Vorgangsschlüssel,Vorgangs-ID,Beschreibung,Erstellt", "19/Feb./26"),
    ],
)
@pytest.mark.parametrize("open_with", [lambda path: path, pd.read_csv], ids=["file", "pandas"])
def test_jira_is_read_in_the_language_of_whoever_exported_it(header, date, open_with, file):
    (case,) = read(open_with(file(f"{header},Sprint,Sprint\nLogin loops,APP-1,10001,Again,{date} 7:31 PM,1,2\n")))
    assert (case["id"], case["problem"], case["created_at"]) == (
        "APP-1",
        "Login loops\n\nAgain",
        "2026-02-19T19:31:00Z",
    )
    assert case["features"]["Sprint"] == ["1", "2"]


def test_an_export_of_all_fields_has_thousands_of_empty_columns(file):
    header = ",".join(f"Custom field ({n})" for n in range(2500))
    source = read(file(f"Summary,Issue key,{header}\nLogin loops,APP-1,5{',' * 2499}\n"))
    assert list(source.schema.features) == ["Summary", "Issue key", "Custom field (0)"]
    with pytest.raises(InputError, match="2,502 columns would be features"):
        read(file(f"Summary,Issue key,{header}\nLogin loops,APP-1{',a' * 2500}\n"))


def test_two_custom_fields_of_one_name_are_one_value(file):
    points = "Custom field (Story Points)"
    source = read(file(f"Summary,Issue key,{points},{points}\nA b,APP-1,3.0,\nC d,APP-2,,5.0\n"), results=[points])
    assert [case["outcomes"][0]["results"][points] for case in source] == [3, 5]


@pytest.mark.parametrize(
    ("records", "ids"),
    [
        ([{"id": "I_kwDOIF1", "number": 7, "state": "OPEN"}, {"id": "I_kwDOIF2", "number": 8, "state": "OPEN"}], "7 8"),
        ([{"id": "10001", "key": "APP-1"}, {"id": "10002", "key": "APP-2"}], "APP-1 APP-2"),
        ([{"id": 81234, "iid": 3, "state": "opened"}, {"id": 81235, "iid": 4, "state": "opened"}], "3 4"),
        # Issues of two repositories, and a table whose ids are its author's own.
        ([{"id": 81234, "number": 7, "state": "open"}, {"id": 99999, "number": 7, "state": "open"}], "81234 99999"),
        ([{"id": "a", "number": 7, "state": "open"}, {"id": "b", "number": 8, "state": "open"}], "a b"),
    ],
)
def test_a_key_that_tells_the_tickets_apart_is_the_id_rather_than_the_trackers_own(records, ids, file):
    path = file(json.dumps([record | {"title": "Login loops"} for record in records]))
    cases = list(read(path))
    assert [case["id"] for case in cases] == ids.split()
    assert [str(case.get("meta", case)["id"]) for case in cases] == [str(record["id"]) for record in records]
    assert [case["id"] for case in read(path, id="id")] == [str(record["id"]) for record in records]


@pytest.mark.parametrize(
    ("header", "cells", "hours"),
    [
        ("Summary,Issue key,Original Estimate", ["1w 2d", "3d", "4h 30m"], [56, 24, 4.5]),
        ("Summary,Issue key,Time Spent", ['"1 week, 2 days"', "1 day", "2 hours"], [56, 8, 2]),
        ("job,code,estimate", ["1w 2d", "3d", "4h"], [56, 24, 4]),
        ("job,code,estimate", ["1d 12h", "3d", "4h"], [36, 72, 4]),
        ("job,code,uptime", ["1d 2h", "3d", "4h"], [26, 72, 4]),
        ("job,code,view", ["2d", "3d", "2d"], ["2d", "3d", "2d"]),
    ],
)
def test_a_trackers_weeks_and_days_are_working_time(header, cells, hours, file):
    rows = (f"Job {n},APP-{n},{cell}" for n, cell in enumerate(cells))
    source = read(file("\n".join([header, *rows])))
    assert [case["features"][header.split(",")[-1]] for case in source] == hours
    assert any("8 to a day" in note for note in source.notes) == (hours[0] == 56)


def test_servicenows_pairs_of_a_value_and_its_display_are_one_value(file):
    fields = {
        "number": ("INC001", "INC001"),
        "short_description": ("Mail is down", "Mail is down"),
        "priority": ("1", "1 - Critical"),
        "opened_at": ("2026-03-04 15:00:00", "03/04/2026 07:00"),
    }
    record = {name: {"value": value, "display_value": display} for name, (value, display) in fields.items()}
    (case,) = read(file(json.dumps({"result": [record]})))
    assert (case["id"], case["problem"], case["created_at"]) == ("INC001", "Mail is down", "2026-03-04T15:00:00Z")
    assert case["features"]["priority"] == "1 - Critical"
