"""Everything that reaches the disk: whole files, saved objects, the rule on what may be replaced, and the cache."""

from gpcontrol.storage._atomic import PathLike, write_files
from gpcontrol.storage._cache import cache_folder, use_cached
from gpcontrol.storage._documents import digest, document_kind, document_text, reading
from gpcontrol.storage._results import WouldReplaceError, check_folder, publish, write_document
