"""Accuracy by class and by group, AUCs, and differences between classifiers, with intervals."""

import lazy_loader

# `__init__.pyi` lists the names. Each is imported on first use, so that quick commands stay quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
