"""A `python` that starts at once, because it has imported torch before.

Importing torch takes seconds, and the tests start a hundred scripts, ranks and spawned workers. So a server imports the
slow libraries once, and runs each command in a fork.

`warm_python()` gives the path of a small program that stands in for `python`. It hands its arguments, environment,
folder and open files to the server, and ends as the fork does. Killing it kills the fork. `subprocess`, torchrun and
`multiprocessing` can therefore start it as they start `python`. A fork differs from a fresh interpreter in four ways:

- The packages in `PRELOADED` are imported already, and have read their environment variables.
- All forks of one server hash strings alike.
- After a success it joins its threads and runs its exit handlers, but frees nothing. A script must close its files.
- Its parent is the server. The process that started it is named in the variable `STARTED_BY`.
"""

import atexit
import fcntl
import gc
import os
import pickle
import runpy
import select
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from pathlib import Path

PRELOADED = [
    "torch",
    "torch._dynamo",  # optimizers import it when they are first used
    "torch.distributed.run",
    "datapipes",
    "pandas",  # pyarrow imports it when it first converts an array
    "requests",  # torchdata imports it
    "pytest",
]


@cache
def warm_python():
    """The path of the stand-in. The first call starts the server, which ends when this process does."""
    if "WARM_PYTHON" in os.environ:  # from the process that started this one
        return os.environ["WARM_PYTHON"]
    folder = Path(tempfile.mkdtemp(prefix="warm-"))  # pytest's folders are too long for the address of a socket
    stand_in, address = folder / "python", str(folder / "socket")
    command = shlex.join([sys.executable, "-I", "-S", __file__, "ask", address])
    stand_in.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    stand_in.chmod(0o700)
    with socket.socket(socket.AF_UNIX) as listener:  # commands queue here until the server is ready
        listener.bind(address)
        listener.listen(64)
        server = subprocess.Popen(
            [sys.executable, "-m", "tests.warm", "serve", str(listener.fileno()), str(os.getpid())],
            pass_fds=[listener.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            cwd=Path(__file__).parents[1],
            env={**os.environ, "OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "random"},
        )
    atexit.register(server.wait)
    atexit.register(shutil.rmtree, folder)  # comes first, and tells the server to end
    return str(stand_in)


@contextmanager
def warm_spawn():
    """Let the start method "spawn" start the stand-in. Its workers still inherit nothing, and get all by pickle."""
    from multiprocessing import resource_tracker, spawn  # not above, where it would slow each stand-in down

    resource_tracker.ensure_running()  # it needs no torch, and must outlive the server
    before = spawn.get_executable()
    spawn.set_executable(warm_python())
    try:
        yield
    finally:
        spawn.set_executable(before)


def ask(address, *arguments):
    """The stand-in: have the server run `python *arguments`, and end as that does."""
    os.environ.update(WARM_PYTHON=str(Path(address).with_name("python")), STARTED_BY=str(os.getppid()))
    if os.environ.get("RANK", "none") == os.environ.get("FRESH_RANK"):
        os.execv(sys.executable, [sys.executable, *arguments])
    files = [number for number in map(int, os.listdir("/dev/fd")) if is_open(number)]
    with socket.socket(socket.AF_UNIX) as server, server.makefile() as answers:
        server.connect(address)
        socket.send_fds(server, [b"."], files)
        server.sendall(pickle.dumps((arguments, dict(os.environ), os.getcwd(), files)))
        pid = int(answers.readline())
        for passed_on in (signal.SIGINT, signal.SIGTERM):
            signal.signal(passed_on, lambda number, _: os.kill(pid, number))
        code = int(answers.readline())
    if code < 0:
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    sys.exit(code)


def is_open(number):
    with suppress(OSError):
        return bool(os.fstat(number))
    return False


def serve(listener, owner):
    """Fork for each stand-in that connects. Only the forks return, each with its connection."""
    for name in PRELOADED:
        with suppress(ImportError):
            import_module(name)
    for finalizer in weakref.finalize._registry:  # or each fork would end by unregistering torch's operators
        finalizer.atexit = False
    gc.freeze()  # or each fork's collector would walk, and so copy, all that was imported
    forks = {}  # the process id for each stand-in's connection
    while os.getppid() == owner and os.path.exists(listener.getsockname()):
        readable, _, _ = select.select([listener], [], [], 0.01 if forks else 0.1)
        if readable:
            connection, _ = listener.accept()
            if (pid := os.fork()) == 0:
                os.setsid()
                for other in (listener, *forks):
                    other.close()
                return connection
            forks[connection] = pid
        forks = {connection: pid for connection, pid in forks.items() if not finish(connection, pid)}
    for pid in forks.values():
        kill_group(pid)
    os._exit(0)  # unloading torch takes a second


def finish(connection, pid):
    """Pass a fork's end on to its stand-in, or the other way round. Tells whether the fork has ended."""
    ended, status = os.waitpid(pid, os.WNOHANG)
    try:
        # Even sending nothing fails once the stand-in is gone.
        connection.send(b"%d\n" % os.waitstatus_to_exitcode(status) if ended else b"")
    except OSError:
        kill_group(pid)
    if ended:
        kill_group(pid)
        connection.close()
    return bool(ended)


def kill_group(pid):
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def take_over(connection):
    """Give this fork the stand-in's files, environment and folder. Returns its arguments."""
    with connection, connection.makefile("rb") as request:
        _, received, _, _ = socket.recv_fds(connection, 1, 200)
        arguments, env, folder, numbers = pickle.load(request)
        connection.send(b"%d\n" % os.getpid())
    copies = [fcntl.fcntl(file, fcntl.F_DUPFD, max(numbers) + 1) for file in received]  # out of the way of `numbers`
    for file in received:
        os.close(file)
    for copy, number in zip(copies, numbers, strict=True):
        os.dup2(copy, number)
        os.close(copy)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    # Fresh interpreters draw different numbers. Python's own `random` sees to that after a fork.
    import_module("numpy").random.seed()
    import_module("torch").default_generator.seed()
    return list(arguments)


def run_as_main(arguments):
    """Do what `python *arguments` does, for a script, `-m` or `-c`."""
    while arguments[0] in ("-u", "-B"):  # from torchrun and multiprocessing
        arguments.pop(0)
    # These were opened on the server's files.
    sys.stdout, sys.stderr = (open(number, "w", buffering=1, closefd=False) for number in (1, 2))  # noqa: SIM115
    first = os.getcwd() if arguments[0] in ("-m", "-c") else str(Path(arguments[0]).resolve().parent)
    sys.path[:1] = [first, *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        sys.modules.pop(arguments[1], None)  # runpy warns of a module that is imported already
        return runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    if arguments[0] == "-c":
        sys.argv = ["-c", *arguments[2:]]
        sys.modules["__main__"] = main = type(sys)("__main__")
        exec(arguments[1], vars(main))
        return vars(main)
    sys.argv = arguments
    return runpy.run_path(arguments[0], run_name="__main__")


def end_early():
    """End a script that went well as the interpreter does, but without unloading modules, which takes a second."""
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)


if __name__ == "__main__":
    if sys.argv[1] == "ask":
        ask(*sys.argv[2:])
    else:
        connection = serve(socket.socket(fileno=int(sys.argv[2])), owner=int(sys.argv[3]))
        try:
            variables = run_as_main(take_over(connection))  # a script's variables live until the interpreter ends
        except SystemExit as end:
            if end.code not in (None, 0):
                raise
        end_early()
