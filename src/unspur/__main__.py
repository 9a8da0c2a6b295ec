"""The ``unspur`` program. It imports nothing until it can report a failure as status 2.

Status 1 means that ``--fail-on-shortcut`` found one, and Python's own status for a crash is 1.
"""

import os
import sys


def main() -> None:
    try:
        if sys.getfilesystemencoding() == "ascii":
            # In a bare locale, file names and arguments with accents would not decode.
            os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
        from unspur import cli

        cli.main()
    except MemoryError:
        print("unspur: Out of memory. Free some, or use fewer images.", file=sys.stderr)
        sys.exit(2)
    except Exception:
        try:
            sys.excepthook(*sys.exc_info())  # type: ignore[arg-type]
        finally:
            sys.exit(2)


if __name__ == "__main__":
    main()
