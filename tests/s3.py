"""A real S3 server on loopback: SeaweedFS."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

WEED = os.environ.get("DATAPIPES_WEED") or shutil.which("weed")
KEY, SECRET = "loopback-test-key", "loopback-test-secret"
_START_SECONDS = 90

needs_s3 = pytest.mark.skipif(
    not WEED, reason="needs SeaweedFS: put `weed` on PATH or name it in DATAPIPES_WEED (.ci/run does so)"
)


class S3Server:
    """`with S3Server(folder) as server:` serves s3://data. `options` are its storage_options, `fs` a client."""

    bucket = "data"

    def __init__(self, folder):
        if not WEED:
            pytest.skip(needs_s3.kwargs["reason"])
        pytest.importorskip("s3fs")
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        self.folder, self._process = Path(folder), None
        self.folder.mkdir(parents=True, exist_ok=True)
        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        self._ports = dict(zip(names, _free_ports(len(names)), strict=True))
        self.port = self._ports["s3.port"]
        self.endpoint_url = f"http://127.0.0.1:{self.port}"
        self.options = {"key": KEY, "secret": SECRET, "endpoint_url": self.endpoint_url}
        credentials = [{"accessKey": KEY, "secretKey": SECRET}]
        user = {"name": "tests", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [user]}))

    @property
    def fs(self):
        import s3fs

        return s3fs.S3FileSystem(use_listings_cache=False, **self.options)

    @property
    def running(self):
        return self._process is not None

    def start(self):
        """Returns once an object can be read. Ports and objects outlast a stop."""
        if not self.running:
            self.launch()
        try:
            self._wait()
        except BaseException:
            self.stop()
            raise
        return self

    def launch(self):
        """Start without waiting. For its first 15 seconds, SeaweedFS serves reads but holds most writes back."""
        flags = {
            **self._ports,
            "dir": self.folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.electionTimeout": "500ms",
            "master.heartbeatInterval": "50ms",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 32,
            "s3.config": self.folder / "s3.json",
            "s3.port.iceberg": 0,
        }
        command = [WEED, "server", "-s3", *(f"-{name}={value}" for name, value in flags.items())]
        with open(self.folder / "log", "ab") as log:
            self._process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)

    def stop(self):
        """Without warning, as in a crash."""
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None
            for port in self._ports.values():
                for left in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                    left.unlink(missing_ok=True)

    def restart(self):
        self.stop()
        self.start()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def _wait(self):
        deadline = time.monotonic() + _START_SECONDS
        while True:
            try:
                socket.create_connection(("127.0.0.1", self.port), timeout=1).close()
                if not self.fs.exists(self.bucket):
                    self.fs.mkdir(self.bucket)
                if not self.fs.exists(f"{self.bucket}/.ready"):
                    self.fs.pipe_file(f"{self.bucket}/.ready", b"ready")
                self.fs.cat_file(f"{self.bucket}/.ready")
                return
            except Exception as error:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    log = (self.folder / "log").read_text(errors="replace")[-2000:]
                    raise RuntimeError(f"SeaweedFS did not start:\n{log}") from error
                time.sleep(0.1)


def _free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]
