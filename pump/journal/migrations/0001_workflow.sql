-- The jobs that one start of a task has made share a `run`. Ids come from the same counter as items'.
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY,
    run INTEGER NOT NULL,
    root INTEGER NOT NULL,                  -- the run that began the chain
    task TEXT NOT NULL,
    identity BLOB NOT NULL,                 -- the same for jobs that would do the same work
    item INTEGER NOT NULL,                  -- 0 if it is not a flow's
    flow TEXT NOT NULL,
    subject TEXT NOT NULL,
    record BLOB NOT NULL,                   -- an Order
    state TEXT NOT NULL,
    owner TEXT,                             -- who is running it
    claim INTEGER NOT NULL DEFAULT 0,
    attempts INTEGER NOT NULL DEFAULT 0,    -- failures so far
    due REAL NOT NULL,
    changed REAL NOT NULL,
    outcome TEXT NOT NULL DEFAULT '',
    message TEXT NOT NULL DEFAULT '',       -- the type of a worker's last message
    error TEXT NOT NULL DEFAULT '',
    output TEXT NOT NULL DEFAULT ''
);
CREATE INDEX jobs_in_order ON jobs (state, task, due, id);
CREATE INDEX jobs_by_age ON jobs (state, changed);
CREATE INDEX jobs_of_run ON jobs (run, state);
CREATE INDEX jobs_of_root ON jobs (root, state);
CREATE INDEX jobs_of_item ON jobs (item, task);
CREATE INDEX jobs_by_identity ON jobs (identity);
CREATE INDEX jobs_by_owner ON jobs (owner) WHERE owner IS NOT NULL;

-- Which task is done with which file, as that file was then.
CREATE TABLE stamps (
    key BLOB PRIMARY KEY,
    path BLOB NOT NULL,
    size INTEGER NOT NULL,
    mtime_ns INTEGER NOT NULL,
    checked REAL NOT NULL
) WITHOUT ROWID;
CREATE INDEX stamps_by_age ON stamps (checked);

-- The outcomes that some `after` waits for: the latest of each for each key.
CREATE TABLE outcomes (
    source TEXT NOT NULL,
    key BLOB NOT NULL,
    name TEXT NOT NULL,
    fields BLOB NOT NULL,
    run INTEGER NOT NULL,
    serial INTEGER NOT NULL,
    changed REAL NOT NULL,
    PRIMARY KEY (source, key, name)
);

-- How far each schedule, join and set has come.
CREATE TABLE cursors (
    key BLOB PRIMARY KEY,
    position REAL NOT NULL,
    keep_until REAL                         -- NULL: for good
) WITHOUT ROWID;

CREATE TABLE sets (
    id BLOB PRIMARY KEY,
    name TEXT NOT NULL,
    key BLOB NOT NULL,
    state TEXT NOT NULL,
    opened REAL NOT NULL,
    changed REAL NOT NULL,
    deadline REAL,                          -- NULL once it has expired or is complete
    fetch_due REAL,
    backfill INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX sets_by_deadline ON sets (deadline);
CREATE INDEX sets_by_fetch ON sets (fetch_due);

-- The members that have been counted.
CREATE TABLE members (
    set_id BLOB NOT NULL,
    name TEXT NOT NULL,
    PRIMARY KEY (set_id, name)
) WITHOUT ROWID;

CREATE TABLE checklist (
    name TEXT PRIMARY KEY,
    value BLOB NOT NULL
);

-- A notice stays after it is sent, so that its incident gets no second one.
CREATE TABLE notices (
    incident BLOB NOT NULL,
    channel BLOB NOT NULL,                  -- a digest: a webhook's URL is a secret
    record BLOB NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    due REAL,                               -- NULL once it is sent
    keep_until REAL NOT NULL,
    PRIMARY KEY (incident, channel)
);
CREATE INDEX notices_in_order ON notices (due);
