"""Starts `skyfleet` as a fork of a process that has already done its imports.

Those are most of what a start costs, and the tests make a thousand. The standalone and installed tests, and
the benchmarks, start it afresh.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.beds.preloaded"])


class Forked:
    """As much of Popen as the tests use."""

    def __init__(self, arguments, environment, stdout, stderr, stdin=os.devnull, cwd=None, prepare=None):
        streams = [str(path) for path in (stdin, stdout, stderr)]
        self._process = _context.Process(
            target=_main, args=(arguments, environment, streams, cwd or Path.cwd(), prepare)
        )
        self._process.start()
        self.pid, self.kill = self._process.pid, self._process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def run(arguments, env, input, timeout, cwd=None):
    with tempfile.TemporaryDirectory() as folder:
        stdin, stdout, stderr = (Path(folder, name) for name in ("in", "out", "err"))
        stdin.write_bytes(input)
        process = Forked(arguments, env, stdout, stderr, stdin, cwd)
        try:
            if (code := process.wait(timeout)) is None:
                raise subprocess.TimeoutExpired(arguments, timeout)
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, code, stdout.read_bytes(), stderr.read_bytes())


def _main(arguments, environment, streams, cwd, prepare):
    from skyfleet.cli.main import main  # noqa: PLC0415 - only in the child

    for number, path in enumerate(streams):
        os.dup2(
            os.open(path, os.O_CREAT | (os.O_WRONLY | os.O_APPEND if number else os.O_RDONLY), 0o600), number
        )
    sys.stdin = os.fdopen(0)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    sys.argv = arguments
    if prepare:
        prepare()
    main()
