-- The query that came last to each path, of the URLs that the application or the settings gave.
CREATE TABLE variants (
    key BLOB PRIMARY KEY,                   -- the file's key without its query
    flow TEXT NOT NULL,
    query BLOB NOT NULL,                    -- a digest
    keep_until REAL NOT NULL
) WITHOUT ROWID;
CREATE INDEX variants_by_age ON variants (flow, keep_until);

-- The WIS2 datasets in which a centre has used one data_id.
CREATE TABLE datasets (
    key BLOB PRIMARY KEY,                   -- of the centre and the data_id
    flow TEXT NOT NULL,
    files BLOB NOT NULL,
    keep_until REAL NOT NULL
) WITHOUT ROWID;
CREATE INDEX datasets_by_age ON datasets (flow, keep_until);
