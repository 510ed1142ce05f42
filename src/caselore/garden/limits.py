"""Sizes past which a note is cut. docs/garden.md lists them for users."""

FILE_BYTES = 950_000
FRONT_MATTER_CHARS = 20_000
FRONT_MATTER_VALUES = 5_000
FRONT_MATTER_NESTING = 16
TITLE_CHARS = 300
ID_CHARS = 200
PASSAGE_CHARS = 700
