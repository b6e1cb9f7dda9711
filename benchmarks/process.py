"""The runner's end of a contender's process. `trial.py` is the other end."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from benchmarks.peers import offline_environment


class TrialError(Exception):
    """A contender crashed, or delivered the wrong rows."""


@dataclass
class TrialProcess:
    """Idle between requests."""

    process: subprocess.Popen[bytes]
    connection: Connection
    log: Path

    def wait_until_ready(self) -> None:
        self._reply("imports")

    def ask(self, action: str) -> dict[str, Any]:
        self.send(action)
        return self._reply(f"{action} trial")

    def send(self, action: str) -> None:
        with suppress(ConnectionError):  # The wait for the reply reports a crash.
            self.connection.send_bytes(action.encode())

    def _reply(self, stage: str) -> dict[str, Any]:
        # Watches the process too, because a stray worker would keep the connection open after a crash.
        with suppress(EOFError, ConnectionError):
            while self.process.poll() is None:
                if self.connection.poll(1):
                    return json.loads(self.connection.recv_bytes())
        status = self.process.wait()
        print(*self.log.read_text(errors="replace").splitlines()[-30:], sep="\n", file=sys.stderr)
        raise TrialError(f"its {stage} ended with status {status}")


@contextmanager
def started(python: str, job: str, contender: str, root: Path) -> Iterator[TrialProcess]:
    """Returns at once, while the process is still importing."""
    near, far = Pipe()
    with near, tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "log")
        with far, log.open("wb") as output:
            process = subprocess.Popen(
                [python, "-m", "benchmarks.trial", job, contender, str(root), str(far.fileno())],
                cwd=Path(__file__).parent.parent,
                env=os.environ | offline_environment(Path(scratch)),
                stdout=output,
                stderr=output,
                pass_fds=[far.fileno()],
            )
        trial = TrialProcess(process, near, log)
        with process:
            try:
                yield trial
            finally:
                trial.send("stop")
