"""How much history is read. docs/review-cli.md lists these for users."""

CHANGES = 5_000
MOST_CHANGES = 1_000_000
# Commits whose parents are looked at, for each change wanted.
COMMITS_PER_CHANGE = 20
BRANCH_COMMITS = 250
FILES = 5_000
REVIEWERS = 50
TITLE_CHARS = 300
NAME_CHARS = 200
MESSAGE_CHARS = 50_000
INPUT_BYTES = 200_000_000
SYNC_SECONDS = 30
GIT_SECONDS = 300
