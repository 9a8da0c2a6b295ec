"""Using transformers and torch.export without their remarks, which users cannot act on."""

import io
import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr

_LOADING = threading.RLock()  # transformers changes global state while it loads


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """One thread at a time, with no progress bars or warnings."""
    from transformers import logging as remarks

    with _LOADING:
        bars = remarks.is_progress_bar_enabled()
        level = remarks.get_verbosity()
        remarks.disable_progress_bar()
        remarks.set_verbosity_error()
        try:
            yield
        finally:
            remarks.set_verbosity(level)
            if bars:
                remarks.enable_progress_bar()


@contextmanager
def quiet_export() -> Iterator[None]:
    """When it fails, torch.export prints the graph so far and logs pages of advice."""
    disabled = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(disabled)
