import os
import stat
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from rivalry.store.files import atomically, read_json, write_json


@pytest.mark.skipif(sys.platform == "win32", reason="it has no file modes")
@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o002, 0o664), (0o077, 0o600)])
def test_files_get_the_users_usual_mode(tmp_path, umask, mode):
    before = os.umask(umask)
    try:
        with atomically(tmp_path / "alone") as draft:
            save_file({"weights": np.zeros(1)}, draft)
            draft.chmod(0o600)
        with atomically(tmp_path / "folder") as draft:
            (draft / "inner").mkdir(parents=True)
            save_file({"weights": np.zeros(1)}, draft / "inner/weights")
    finally:
        os.umask(before)
    assert [stat.S_IMODE((tmp_path / name).stat().st_mode) for name in ("alone", "folder/inner/weights")] == [mode] * 2


def test_a_file_name_that_is_not_utf_8_is_stored(tmp_path):
    write_json(tmp_path / "run.json", {"name": "caf\udce9.csv"})
    assert read_json(tmp_path / "run.json") == {"name": "caf\udce9.csv"}
