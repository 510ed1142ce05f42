import subprocess
import sys

import filelock

from caselore.garden import locks


def test_where_a_folder_cannot_be_locked_a_file_keeps_processes_apart(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path / "cache")
    monkeypatch.setattr(locks, "_lock_directory", lambda *_: False)
    script = "import sys, filelock; filelock.FileLock(sys.argv[1]).acquire(timeout=0)"
    with locks.lock_folder(str(tmp_path)):
        (file,) = (tmp_path / "cache" / "locks").iterdir()
        assert b"Timeout" in subprocess.run([sys.executable, "-c", script, file], capture_output=True).stderr
    with filelock.FileLock(file, timeout=0) as lock:
        assert lock.is_locked
