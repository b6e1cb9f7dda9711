"""Index, inspect, plan and convert data sets, and look after the cache folder."""

from __future__ import annotations

import argparse
import io
import json
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from importlib import metadata

from datapipes import kernels
from datapipes.cli import cache, convert, index, inspect, plan
from datapipes.cli.output import Result, UsageError, explained
from datapipes.files.remote.secrets import redacted

_COMMANDS = {"index": index, "inspect": inspect, "plan": plan, "convert": convert, "cache": cache}
_FAULTS = (ValueError, TypeError, KeyError, OSError, ImportError)  # what the library raises for faulty input
_EXIT_CODES = "Exits with 0 on success, 1 for a fault in the data or its options, and 2 for a wrong command line."


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit code."""
    arguments = sys.argv[1:] if argv is None else argv
    try:
        with redirect_stderr(io.StringIO()) as complaint:
            args = _parser().parse_args(arguments)
    except SystemExit as stop:
        sys.stderr.write(_with_urls_redacted(complaint.getvalue(), arguments))
        return int(stop.code or 0)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        result = _result(args, arguments)
        if args.json:
            print(json.dumps(result.facts, indent=2, allow_nan=False), flush=True)
        elif result.text:
            print(result.text, flush=True)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as after `| head`. Python would flush once more on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return result.code


def _result(args: argparse.Namespace, arguments: Sequence[str]) -> Result:
    # What a user's parser prints must not end up in the JSON.
    with warnings.catch_warnings(), redirect_stdout(sys.stderr):
        warnings.showwarning = lambda message, *_, **__: _say("warning", str(message))
        try:
            return _COMMANDS[args.command].run(args)
        except (UsageError, *_FAULTS) as error:
            message = str(error.args[0] if isinstance(error, KeyError) and error.args else error)
            message = _with_urls_redacted(message, arguments)
            _say("error", message)
            return Result({"error": message}, "", 2 if isinstance(error, UsageError) else 1)


def _with_urls_redacted(message: str, arguments: Sequence[str]) -> str:
    """A message may quote any argument, as it is or as Python spells it."""
    for url in sorted((argument for argument in arguments if "://" in argument), key=len, reverse=True):
        message = message.replace(repr(url), repr(redacted(url))).replace(url, redacted(url))
    return message


def _say(kind: str, message: str) -> None:
    print(f"{kind}: {explained(message)}", file=sys.stderr)


def _version() -> str:
    installed = next(iter(metadata.distributions(name="torch-datapipes")), None)
    return f"datapipes {installed.version if installed else '(not installed)'}, {kernels.describe()}"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("datapipes", description=__doc__, epilog=_EXIT_CODES, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=_version(), help="print the version, and its kernels")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        about = module.__doc__
        command = commands.add_parser(name, help=about, description=about, epilog=_EXIT_CODES, allow_abbrev=False)
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print the result as one JSON object")
    return parser
