def test_replacing_a_case_names_what_is_dropped(jobs):
    warning = jobs.warning("retain Leak trade=plumbing --id j01")
    assert "Replaced case j01, dropping its solution, property" in warning


def test_retain_starts_a_casebook_and_infers_types(cli):
    for _ in range(2):
        assert cli("retain Leak rooms=2 zip=01234 --id a --success yes --result cost=£1,250.00") == "a\n"
    entry = cli.json("get a")
    assert entry["case"]["features"] == {"rooms": 2, "zip": "01234"}
    assert [each["results"] for each in entry["outcomes"]] == [{"cost": 1250}]
    assert 'Did you mean "rooms"?' in cli("retain Drip room=1", code=1)
    cli("retain Drip feature.room=hall")


def test_keyed_outcome_counts_once_and_can_be_retracted(jobs):
    for _ in range(2):
        assert jobs.json("record-outcome j01 no --key again --result cost=5")["outcome_count"] == 2
    assert jobs.json("retract j01 again")["outcome_count"] == 1


def test_feedback_does_not_move_confidence(jobs):
    before = jobs.json("get j02")["confidence"]
    entry = jobs.json("record-feedback j02 yes --context drip")
    assert (entry["confidence"], entry["feedback_count"]) == (before, 1)
    assert [jobs.json("cite j01 j02 --source t#1")["count"] for _ in range(2)] == [2, 0]


def test_values_are_counted_with_the_commonest_first(cli):
    for number, words in enumerate(["zone=a urgent=yes", "zone=b urgent=no", "zone=b urgent=no"]):
        cli(f"retain Leak {words} --id {number}")
    assert cli.json("values Urgent") == [{"value": False, "count": 2}, {"value": True, "count": 1}]
    assert cli("values zone").split() == ["cases", "value", "2", "b", "1", "a"]
    assert cli.json("values zone -n 1") == [{"value": "b", "count": 2}]
    assert "No active case" in cli("values meta.region")
    assert 'Did you mean "zone"?' in cli("values zoen", code=1)
