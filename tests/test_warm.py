"""The stand-in for `python` hides no failure from the tests that use it, and leaves nothing running."""

import signal
import subprocess

import pytest

from tests.support import ROOT, run, torchrun
from tests.warm import warm_python

pytestmark = pytest.mark.timeout(120)


@pytest.mark.parametrize(
    ("script", "code", "message"),
    [
        ("import atexit, sys; atexit.register(print, 'last words', file=sys.stderr)", 0, "last words"),
        ("raise SystemExit(3)", 3, ""),
        ("raise SystemExit('no good')", 1, "no good"),
        ("assert False, 'no good'", 1, "AssertionError: no good"),
        ("import os; os.kill(os.getpid(), 15)", -signal.SIGTERM, ""),
    ],
)
def test_it_ends_as_python_does(script, code, message):
    done = run("-c", script, check=False)
    assert done.returncode == code and message in done.stderr


def test_a_script_gets_its_arguments_folder_and_environment_and_this_checkout(tmp_path):
    script = "import os, sys, datapipes; print(sys.argv[1], os.getcwd(), os.environ['X'], *datapipes.__path__, sep='|')"
    output = run("-c", script, "a b", cwd=tmp_path, env={"X": "y"}).stdout
    assert output == f"a b|{tmp_path}|y|{ROOT / 'datapipes'}\n"


def test_scripts_draw_different_numbers():
    script = "import random, numpy, torch; print(random.random(), numpy.random.rand(), torch.rand(1).double().item())"
    assert not set(run("-c", script).stdout.split()) & set(run("-c", script).stdout.split())


def test_a_rank_that_fails_fails_the_launch(tmp_path):
    (tmp_path / "rank.py").write_text("import os; assert os.environ['RANK'] == '0', 'no good'")
    with pytest.raises(AssertionError, match="no good"):
        torchrun(2, tmp_path / "rank.py")


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_script_ends_with_its_stand_in(ending):
    command = [warm_python(), "-c", "import time; print('started'); time.sleep(600)"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "started\n"
        process.send_signal(ending)
        assert process.communicate(timeout=60)[0] == ""  # the pipe stays open while the script lives
    assert process.returncode == -ending
