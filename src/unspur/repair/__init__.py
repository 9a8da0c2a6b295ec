"""Every repair of a black box or of the user's own model."""

import lazy_loader

# `__init__.pyi` lists the names. Each is imported on first use, so that quick commands stay quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
