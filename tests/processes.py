"""Run commands in real processes that meet a fault. They fork from a server, to start quickly."""

import io
import multiprocessing
import os
import resource
import signal
import sys

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        "pytest",
        "torch._dynamo",
        "transformers.models.clip.modeling_clip",
        "transformers.models.auto.modeling_auto",
        "unspur.cli",
        "unspur.commands.find",
        "unspur.bottleneck.prototypes",
    ]
)
_PATIENCE = 300


class Command:
    """``unspur LINE``, already started.

    Args:
        kill_at: die by SIGKILL just before this many files have been put in place.
        pause_at: stop just before a file of this name is put in place, until `resume`.
        room: the largest file, in bytes, that the disk has room for.
    """

    def __init__(self, line, *, kill_at=None, pause_at=None, room=None):
        self._pipe, theirs = _context.Pipe()
        arguments = (line, dict(os.environ), theirs, kill_at, pause_at, room)
        self._process = _context.Process(target=_run, args=arguments, daemon=True)
        self._process.start()
        theirs.close()
        self.stderr = ""

    def wait_for(self, text):
        """Read stderr until it holds ``text``. A paused command says "paused"."""
        while text not in self.stderr:
            assert self._pipe.poll(_PATIENCE), self.stderr
            self.stderr += self._pipe.recv()

    def resume(self):
        self._pipe.send(None)

    def status(self):
        """Wait for the end."""
        try:
            self.wait_for("\0")
        except EOFError:
            self._process.join(_PATIENCE)
        return self._process.exitcode


class _Stderr(io.StringIO):
    def __init__(self, pipe):
        super().__init__()
        self.write = pipe.send


def _run(line, environment, pipe, kill_at, pause_at, room):
    from unspur.cli import main

    placed = 0

    def watch(event, arguments):
        nonlocal placed
        if event != "os.rename" or "thumbnails" in str(arguments[1]) or ".pyc" in str(arguments[1]):
            return
        placed += 1
        if placed == kill_at:
            os.kill(os.getpid(), signal.SIGKILL)
        if pause_at and str(arguments[1]).endswith(pause_at):
            pipe.send("paused")
            pipe.recv()

    os.environ.update(environment)
    sys.argv = ["unspur", *line.split()]
    sys.stdout, sys.stderr = io.TextIOWrapper(io.BytesIO()), _Stderr(pipe)
    if room is not None:
        sys.dont_write_bytecode = True
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    sys.addaudithook(watch)
    main()
