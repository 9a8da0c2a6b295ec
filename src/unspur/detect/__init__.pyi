from .audit import Audit as Audit
from .holmex import rank as rank
from .looks import find_looks as find_looks
from .sources_and_copies import conflicting_copies as conflicting_copies
from .sources_and_copies import source_splits as source_splits
from .things import find_things as find_things
