-- Unfinished and dead items. A row leaves when its work is done.
CREATE TABLE items (
    id INTEGER PRIMARY KEY,
    flow TEXT NOT NULL,
    key BLOB,
    record BLOB NOT NULL,                   -- an Item, or a Refusal if `step` is 'admit'
    subject TEXT NOT NULL,
    owner TEXT,                             -- who is working on it
    claim INTEGER NOT NULL DEFAULT 0,       -- counts the claims, so that a former owner can change nothing
    landed INTEGER NOT NULL DEFAULT 0,
    superseded INTEGER NOT NULL DEFAULT 0,
    dead INTEGER NOT NULL DEFAULT 0,
    attempts INTEGER NOT NULL DEFAULT 0,
    failing_since REAL,
    step TEXT NOT NULL DEFAULT '',          -- where it last failed, and why
    error TEXT NOT NULL DEFAULT ''
);
CREATE INDEX items_of_flow ON items (flow, dead);
CREATE INDEX refusals ON items (flow, dead, step) WHERE step = 'admit';
CREATE INDEX items_by_key ON items (key);
CREATE INDEX items_by_owner ON items (owner) WHERE owner IS NOT NULL;

-- The queue: an item waits at each origin that has its file, and goes to the first that claims it.
-- Once it needs no server, it has one route, whose origin is ''.
CREATE TABLE routes (
    item INTEGER NOT NULL,
    link BLOB NOT NULL,                     -- a digest of the URL
    flow TEXT NOT NULL,
    origin TEXT NOT NULL,
    url TEXT NOT NULL,
    trust INTEGER NOT NULL,
    retried INTEGER NOT NULL DEFAULT 0,
    due REAL,                               -- NULL while the item is dead, or if this URL is forbidden
    PRIMARY KEY (item, link)
) WITHOUT ROWID;
CREATE INDEX routes_in_order ON routes (flow, origin, retried, due, item);

-- The latest version of each file.
CREATE TABLE versions (
    key BLOB PRIMARY KEY,
    mark BLOB NOT NULL,
    rank REAL,
    item INTEGER NOT NULL,
    keep_until REAL NOT NULL
) WITHOUT ROWID;

-- The version at each local path, and the last claim that was allowed to write there.
CREATE TABLE targets (
    key BLOB PRIMARY KEY,
    mark BLOB NOT NULL,
    rank REAL,
    item INTEGER NOT NULL,
    keep_until REAL NOT NULL,
    holder INTEGER NOT NULL,
    claim INTEGER NOT NULL
) WITHOUT ROWID;
