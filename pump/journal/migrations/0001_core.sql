-- Every file here is in SQLite's dialect, with only the types INTEGER, REAL, TEXT and BLOB.

-- The format's version, the journal's identity and the last item id. Ids are never used twice.
CREATE TABLE journal (
    format INTEGER NOT NULL,
    id TEXT NOT NULL,
    last_item INTEGER NOT NULL
);

-- What sources and others remember between runs.
CREATE TABLE notes (
    book TEXT NOT NULL,
    key BLOB NOT NULL,      -- a digest of the name, which may be too long for an index
    name BLOB NOT NULL,     -- UTF-8: a server's listing may hold a NUL, which PostgreSQL's text cannot
    value BLOB NOT NULL,
    PRIMARY KEY (book, key)
);
