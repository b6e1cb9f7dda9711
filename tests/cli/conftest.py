import json
import sys

import pytest

from datapipes.cli.main import main
from tests.support import write_shards


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command line in a folder that has `data/`. Gives the parsed JSON, or else all that was printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    write_shards("data", [700, 3, 299])

    def call(line, *more, code=0):
        found = main([*line.split(), *more])
        out, err = capsys.readouterr()
        assert found == code, out + err
        return json.loads(out, parse_constant=pytest.fail) if "--json" in line else out + err

    return call
