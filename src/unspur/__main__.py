"""The ``unspur`` program. It imports nothing until it can report a failure as status 2.

Status 1 means that ``--fail-on-shortcut`` found one, or that a model failed ``check``. Python's own
status for a crash is 1 too.
"""

import os
import sys

_IS_CHILD = "UNSPUR_GATE_CHILD"
_CHILD_FOUND_SHORTCUT = 101


def main() -> None:
    try:
        if sys.getfilesystemencoding() == "ascii":
            # In a bare locale, file names and arguments with accents would not decode.
            os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
        is_child = os.environ.pop(_IS_CHILD, None) is not None
        is_gate = "--fail-on-shortcut" in sys.argv or sys.argv[1:2] == ["check"]
        if is_gate and not is_child:
            sys.exit(_run_gate())
        from unspur import cli

        cli.main(shortcut_status=_CHILD_FOUND_SHORTCUT if is_child else 1)
    except MemoryError:
        print("unspur: Out of memory. Free some, or use fewer images.", file=sys.stderr)
        sys.exit(2)
    except (SystemExit, KeyboardInterrupt):
        raise
    except BaseException as error:  # a panic in a Rust library is no Exception
        try:
            sys.excepthook(type(error), error, error.__traceback__)
        finally:
            sys.exit(2)


def _run_gate() -> int:
    """In a child process, since native code can exit 1 by itself: OpenBLAS does, out of memory."""
    import signal
    import subprocess

    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # ends the child too
    status = subprocess.call(
        [sys.executable, *sys.orig_argv[1:]], env=os.environ | {_IS_CHILD: "1"}
    )
    if status == _CHILD_FOUND_SHORTCUT:
        return 1
    return 0 if status == 0 else 2


if __name__ == "__main__":
    main()
