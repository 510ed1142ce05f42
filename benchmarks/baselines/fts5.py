"""SQLite FTS5 over the same notes, with weighted columns, stemming and a snippet for each hit."""

import os
import re
import sqlite3


def load(folder, database, parse):
    """`parse` takes a file's bytes and gives its front matter and body."""
    connection = sqlite3.connect(database)
    connection.execute("CREATE VIRTUAL TABLE notes USING fts5(id UNINDEXED, title, tags, body, tokenize='porter')")
    with connection:
        connection.executemany("INSERT INTO notes VALUES (?, ?, ?, ?)", rows(folder, parse))
    return connection


def rows(folder, parse):
    for parent, _, names in os.walk(folder):
        for name in names:
            with open(os.path.join(parent, name), "rb") as file:
                front, body = parse(file.read())
            yield front["id"], front["title"], " ".join(front["tags"]), body


def search(connection, text, limit):
    sql = """SELECT id, title, body, snippet(notes, 3, '', '', '', 64) FROM notes
        WHERE notes MATCH ? AND rank MATCH 'bm25(0, 3, 2, 1)' ORDER BY rank LIMIT ?"""
    words = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", text))
    return connection.execute(sql, (words, limit)).fetchall()
