"""Loading and saving with transformers, without its remarks, which users cannot act on."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_LOADING = threading.RLock()  # transformers changes global state while it loads


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """One thread at a time, with no progress bars or warnings."""
    from transformers import logging

    with _LOADING:
        bars = logging.is_progress_bar_enabled()
        level = logging.get_verbosity()
        logging.disable_progress_bar()
        logging.set_verbosity_error()
        try:
            yield
        finally:
            logging.set_verbosity(level)
            if bars:
                logging.enable_progress_bar()
