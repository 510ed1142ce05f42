import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ISOLATED = ["unshare", "--net", "--pid", "--fork", "--mount-proc"]


@pytest.mark.real_client
@pytest.mark.parametrize("client", ["codex", "gemini"])
def test_second_task_receives_what_the_first_learnt(tmp_path, client):
    program, script = Path(os.environ["CASELORE_TEST_CLIENTS"], client), Path(__file__).with_name("scripted_session.py")
    printed = subprocess.check_output([*ISOLATED, sys.executable, script, client, program, tmp_path], timeout=400)
    requests = json.loads(printed)
    conversations = [json.dumps(request.get("input") or request["contents"]) for request in requests]
    assert ["precedents" in text for text in conversations] == [False] * 3 + [True] * 3
    assert "./pnpm test" in conversations[3]
    assert ["lessons" in text for text in conversations[3:]] == [False, True, True]
    assert "caselore" in json.dumps(requests[-1]["tools"])
