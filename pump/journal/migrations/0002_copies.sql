-- For `duplicates_by`: the item that stands for all copies of one content.
CREATE TABLE contents (
    key BLOB PRIMARY KEY,
    flow TEXT NOT NULL,
    item INTEGER NOT NULL,
    file BLOB NOT NULL,                     -- that item's own key
    delivered INTEGER NOT NULL,
    keep_until REAL NOT NULL
) WITHOUT ROWID;
CREATE INDEX contents_by_age ON contents (flow, keep_until);

-- The other copies, until that item is delivered. If it ends in any other way, they are judged again.
CREATE TABLE spares (
    content BLOB NOT NULL,
    file BLOB NOT NULL,
    flow TEXT NOT NULL,
    item INTEGER NOT NULL,                  -- the one that it stands in for
    due REAL NOT NULL,
    record BLOB NOT NULL,                   -- a WorkItem
    PRIMARY KEY (content, file)
);
CREATE INDEX spares_of_flow ON spares (flow, item);
