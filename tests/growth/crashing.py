"""Run a function in a process that is killed at a random moment."""

import multiprocessing
import time


def run_for(seconds, function, meanwhile=lambda: time.sleep(0.001)):
    """Returns the seconds that it took, or None if it was killed."""
    process = multiprocessing.get_context("fork").Process(target=function)
    began = time.monotonic()
    process.start()
    while process.is_alive() and time.monotonic() < began + seconds:
        meanwhile()
    process.kill()
    process.join()
    assert process.exitcode in (0, -9)
    return None if process.exitcode else time.monotonic() - began
