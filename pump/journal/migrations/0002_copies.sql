-- For `duplicates_by`: the item that stands for all copies of one content.
CREATE TABLE contents (
    key BLOB PRIMARY KEY,
    flow TEXT NOT NULL,
    item INTEGER NOT NULL,
    file BLOB NOT NULL,                     -- that item's own key
    name BLOB NOT NULL,                     -- a digest of its file's name
    delivered INTEGER NOT NULL,
    replaced INTEGER NOT NULL,              -- whether a newer version of that file has been accepted
    keep_until REAL NOT NULL
) WITHOUT ROWID;
CREATE INDEX contents_by_age ON contents (flow, keep_until);
CREATE INDEX contents_by_file ON contents (file);

-- The other copies, which are judged again when that item ends or is replaced.
CREATE TABLE spares (
    key BLOB PRIMARY KEY,                   -- that of its content, and then its own
    content BLOB NOT NULL,
    flow TEXT NOT NULL,
    item INTEGER NOT NULL,                  -- the one that it stands in for
    due REAL NOT NULL,
    keep_until REAL,                        -- set while that one is delivered and not replaced
    record BLOB NOT NULL                    -- a WorkItem
);
CREATE INDEX spares_by_age ON spares (flow, keep_until);
CREATE INDEX spares_by_content ON spares (content);
