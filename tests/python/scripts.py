"""Runs Python in other processes."""

import subprocess
import sys
import textwrap

from tests.support.programs import ROOT


def start(code, *arguments, **options):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.PIPE}
    return subprocess.Popen(command, cwd=ROOT, text=True, **pipes, **options)


def run(code, *arguments, status=0):
    """Returns what it printed, on both streams."""
    process = start(code, *arguments)
    output, errors = process.communicate(timeout=300)
    assert process.returncode == status, errors
    return output + errors
