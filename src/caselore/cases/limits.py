"""Sizes past which input is refused. The manual's page on limits lists them for users."""

# Cases and queries
CASE_BYTES = 4_000_000
TEXT_CHARS = 1_000_000
NAME_CHARS = 1_000
NESTING = 32
FEATURES = 2_000
SET_MEMBERS = 100_000
VECTOR_LENGTH = 16_384
FILTER_VALUES = 100_000
K = 10_000
MAGNITUDE = 1e100

# Files
LINE_CHARS = 16_000_000
CELL_CHARS = CASE_BYTES
COLUMNS = FEATURES
# As many as a spreadsheet has. An export of all of Jira's fields has thousands, most of them empty.
TABLE_COLUMNS = 16_384
# A compressed file may always unpack to UNPACKED_BYTES, and past that to UNPACKED_RATIO times its own size.
UNPACKED_BYTES = 256_000_000
UNPACKED_RATIO = 200
# A sheet is held in memory whole, unlike a text file.
WORKBOOK_BYTES = 1_000_000_000
SHEET_CELLS = 20_000_000
SCHEMA_BYTES = 4_000_000
# JSON that is not one value a line is held in memory whole.
DOCUMENT_CHARS = 256_000_000
YAML_BYTES = 4_000_000
