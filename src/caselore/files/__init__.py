"""Cases from and to CSV, spreadsheets and JSON Lines."""

from caselore.files.reading import read
from caselore.files.source import Source
from caselore.files.writing import write

__all__ = ["Source", "read", "write"]
