-- What operators have done.
CREATE TABLE audit (
    written INTEGER PRIMARY KEY,            -- nanoseconds since 1970
    record BLOB NOT NULL                    -- an AuditEntry
);

-- What each flow did in each period. All pumps of a journal add to the same rows.
CREATE TABLE charts (
    flow TEXT NOT NULL,
    period INTEGER NOT NULL,                -- its length in seconds
    start INTEGER NOT NULL,
    received INTEGER NOT NULL,
    delivered INTEGER NOT NULL,
    transferred INTEGER NOT NULL,
    lag_sum REAL NOT NULL,
    PRIMARY KEY (flow, period, start)
) WITHOUT ROWID;

-- Finds the dead items of all flows without reading the waiting ones.
CREATE INDEX dead_items ON items (id) WHERE dead = 1;
