-- Changes to destinations that are under way, or were cut short. Only a shared journal has rows here.
CREATE TABLE sends (
    token TEXT PRIMARY KEY,                 -- names its temporary file
    address BLOB NOT NULL,                  -- a digest of the path at the destination
    item INTEGER NOT NULL,
    claim INTEGER NOT NULL,
    place TEXT,                             -- that of the pump's lease; NULL once the pump has stopped trying
    began REAL NOT NULL,
    checked INTEGER NOT NULL DEFAULT 0,     -- whether it has found its claim standing, and so may take effect
    successor BLOB                          -- the WorkItem that last began a change there after the claim was lost
);
CREATE INDEX sends_by_address ON sends (address);

-- The local path that each path at a destination belongs to. Only where the settings let two paths meet.
CREATE TABLE remote_paths (
    address BLOB PRIMARY KEY,
    path BLOB NOT NULL,
    keep_until REAL NOT NULL
) WITHOUT ROWID;
CREATE INDEX remote_paths_by_age ON remote_paths (keep_until);
