-- The files that flows with `keep` or `keep_size` have landed and finished with.
CREATE TABLE kept (
    key BLOB PRIMARY KEY,                   -- a digest of the path
    flow TEXT NOT NULL,
    mask BLOB NOT NULL,                     -- a digest of what its mask matches
    arrived REAL NOT NULL,
    size INTEGER NOT NULL,
    item INTEGER NOT NULL,
    target BLOB NOT NULL,                   -- the key of the path at which it landed, in `targets`
    record BLOB NOT NULL,                   -- a LocalFile
    locked_until REAL                       -- a pump is deleting it, or was cut short at that
);
CREATE INDEX kept_by_age ON kept (flow, arrived, key);
CREATE INDEX kept_by_mask ON kept (flow, mask, arrived, key);
CREATE INDEX kept_locked ON kept (locked_until) WHERE locked_until IS NOT NULL;

-- The sum of their sizes, so that no pass has to add them up.
CREATE TABLE kept_sizes (
    flow TEXT NOT NULL,
    mask BLOB NOT NULL,
    size INTEGER NOT NULL,
    PRIMARY KEY (flow, mask)
) WITHOUT ROWID;
