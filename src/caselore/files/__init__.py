"""Cases from and to files: CSV, spreadsheets and JSON Lines."""

# These bind `read` and `write` to the functions. A later import of either module finds it loaded, and leaves them so.
from caselore.files.read import read
from caselore.files.source import Source
from caselore.files.write import write

__all__ = ["Source", "read", "write"]
