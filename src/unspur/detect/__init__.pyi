from .audit import Audit as Audit
from .discovery import discover as discover
from .holmex import rank as rank
from .sources_and_copies import conflicting_copies as conflicting_copies
from .sources_and_copies import source_splits as source_splits
