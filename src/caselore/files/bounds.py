"""Sizes past which a file is refused."""

from caselore.cases import limits

LINE_CHARS = 16_000_000
CELL_CHARS = limits.CASE_BYTES
COLUMNS = limits.FEATURES
# A compressed file may always unpack to UNPACKED_BYTES, and past that to UNPACKED_RATIO times its own size.
UNPACKED_BYTES = 256_000_000
UNPACKED_RATIO = 200
# A sheet is held in memory whole, unlike a text file.
WORKBOOK_BYTES = 1_000_000_000
SHEET_CELLS = 20_000_000
SCHEMA_BYTES = 4_000_000
