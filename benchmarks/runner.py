"""Makes a job's data and runs its contenders, interleaved, each trial in a process of its own."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.job import Contender, Conversion, Data, Job, load_job
from benchmarks.peers import offline_environment
from benchmarks.resume import STOP_AT, first_batch, stop


@dataclass(frozen=True)
class Settings:
    rounds: int
    scale: float
    only: frozenset[str]
    peers_python: str | None
    data: Path


@dataclass
class Outcome:
    """What one contender's trials returned."""

    check: dict[str, Any] | None = None
    rounds: list[dict[str, Any]] = field(default_factory=list)
    resumes: list[dict[str, float]] = field(default_factory=list)
    skipped: str | None = None
    error: str | None = None


@dataclass
class Results:
    job: str
    rows: int
    source_bytes: int
    baseline: str
    outcomes: dict[str, Outcome]
    conversions: dict[str, dict[str, Any]] = field(default_factory=dict)


class TrialError(Exception):
    """A contender crashed, or delivered the wrong rows."""


class Runner:
    """Runs one job. A contender that fails drops out, and the others go on."""

    def __init__(self, name: str, settings: Settings) -> None:
        job = load_job(name)
        rows = max(1, round(job.rows * settings.scale))
        baseline = job.contenders[0]
        self._settings = settings
        self._data = Data(settings.data / f"{name}-v{job.version}-{rows}")
        self._contenders = [
            one for one in job.contenders if one is baseline or not settings.only or one.name in settings.only
        ]
        _make_once(job, self._data, rows)
        size = sum(map(os.path.getsize, self._data.files))
        self._results = Results(name, rows, size, baseline.name, {one.name: Outcome() for one in self._contenders})

    def run(self) -> Results:
        for contender in self._contenders:
            if contender.outside and not self._settings.peers_python:
                self._results.outcomes[contender.name].skipped = "needs --peers-python"
        for contender in self._remaining():
            with self._turn(contender, "check") as outcome:
                if contender.conversion:
                    self._convert(contender, contender.conversion)
                outcome.check = self._epoch("check", contender)
                expected = self._results.outcomes[self._results.baseline].check
                if expected is None:
                    raise TrialError(f"cannot be checked, because {self._results.baseline} failed")
                if outcome.check["digest"] != expected["digest"]:
                    raise TrialError(f"delivered other values than {self._results.baseline}")
        for number in range(1, self._settings.rounds + 1):
            for contender in self._remaining():
                with self._turn(contender, f"round {number}") as outcome:
                    outcome.rounds.append(self._epoch("speed", contender))
        return self._results

    def run_resumes(self) -> Results:
        """All in this process: the waits are far shorter than the start of a new one."""
        self._contenders = [one for one in self._contenders if one.resumable]
        self._results.outcomes = {one.name: Outcome() for one in self._contenders}
        starts = {}
        for contender in self._remaining():
            with self._turn(contender, f"reading {STOP_AT:.0%} of an epoch"):
                if contender.conversion:
                    self._convert(contender, contender.conversion)
                starts[contender.name] = stop(contender.resumable, self._data)
        for number in range(1, self._settings.rounds + 1):
            for contender in self._remaining():
                with self._turn(contender, f"round {number}") as outcome:
                    seconds = {}
                    for kind in ("fresh", "resumed") if number % 2 else ("resumed", "fresh"):
                        state, expected = starts[contender.name][kind]
                        seconds[kind], digest = first_batch(contender.resumable, self._data, state)
                        if digest != expected:
                            raise TrialError(f"its {kind} loader began with another batch than an unbroken run")
                    outcome.resumes.append(seconds)
        return self._results

    def _remaining(self) -> list[Contender]:
        outcomes = self._results.outcomes
        return [one for one in self._contenders if not (outcomes[one.name].skipped or outcomes[one.name].error)]

    @contextmanager
    def _turn(self, contender: Contender, stage: str) -> Iterator[Outcome]:
        print(f"{self._results.job}, {stage}: {contender.name}", file=sys.stderr)
        outcome = self._results.outcomes[contender.name]
        try:
            yield outcome
        except TrialError as error:
            outcome.error = str(error)

    def _convert(self, contender: Contender, conversion: Conversion) -> None:
        if conversion.name in self._results.conversions:
            return
        folder = self._data.converted(conversion.name)
        receipt = folder.with_name(f"{folder.name}.json")
        if not (conversion.reuse and receipt.exists() and folder.exists()):
            receipt.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            receipt.write_text(json.dumps(self._trial("convert", contender)))
        self._results.conversions[conversion.name] = json.loads(receipt.read_text())

    def _epoch(self, action: str, contender: Contender) -> dict[str, Any]:
        result = self._trial(action, contender)
        if result["rows"] != self._results.rows:
            raise TrialError(f"delivered {result['rows']:,} rows, expected {self._results.rows:,}")
        return result

    def _trial(self, action: str, contender: Contender) -> dict[str, Any]:
        python = self._settings.peers_python if contender.outside else sys.executable
        with tempfile.TemporaryDirectory() as scratch:
            # The log is a file because a pipe would stay open for as long as any stray worker lives.
            result, log = Path(scratch, "result.json"), Path(scratch, "log")
            arguments = [action, self._results.job, contender.name, str(self._data.root), str(result)]
            with log.open("wb") as output:
                status = subprocess.call(
                    [str(python), "-m", "benchmarks.trial", *arguments],
                    cwd=Path(__file__).parent.parent,
                    env=os.environ | offline_environment(Path(scratch)),
                    stdout=output,
                    stderr=output,
                )
            if status or not result.exists():
                print(*log.read_text(errors="replace").splitlines()[-30:], sep="\n", file=sys.stderr)
                raise TrialError(f"its {action} trial ended with status {status}")
            return json.loads(result.read_text())


def _make_once(job: Job, data: Data, rows: int) -> None:
    if data.source.exists():
        return
    print(f"Making {rows:,} rows in {data.source}", file=sys.stderr)
    unfinished = data.root / "unfinished"
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir(parents=True)
    job.make(unfinished, rows)
    unfinished.rename(data.source)
