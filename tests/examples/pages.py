"""Run `page.py` in each of the given folders. Each gets a fork, so that torch is imported once."""

import multiprocessing
import os
import runpy
import sys

import datapipes  # noqa: F401


def run_page(folder):
    os.chdir(folder)
    with open("output.txt", "w") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
        runpy.run_path("page.py", run_name="__main__")


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        page = multiprocessing.get_context("fork").Process(target=run_page, args=[folder])
        page.start()
        page.join()
        print(page.exitcode, flush=True)
