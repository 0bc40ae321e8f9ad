-- How many required members a set has, so that a new one need not count the others.
-- It may be too high, which is mended when it reaches the number that is required.
ALTER TABLE sets ADD COLUMN counted INTEGER NOT NULL DEFAULT 0;
UPDATE sets SET counted = (SELECT count(*) FROM members WHERE members.set_id = sets.id);

-- Finds the outcomes that have certain values in the key fields of a join. The first join that asks fills it.
CREATE TABLE outcome_index (
    part BLOB NOT NULL,                     -- a digest of the source, the name and those fields
    serial INTEGER NOT NULL,
    PRIMARY KEY (part, serial)
) WITHOUT ROWID;
CREATE INDEX outcomes_in_order ON outcomes (source, name, serial);
CREATE INDEX outcomes_by_serial ON outcomes (serial);

-- The keys for which a task with a `deadline` is expected to succeed.
CREATE TABLE deadlines (
    id BLOB PRIMARY KEY,
    task TEXT NOT NULL,
    key BLOB NOT NULL,
    due REAL NOT NULL,
    state TEXT NOT NULL                     -- 'open', 'late' or 'closed'
);
CREATE INDEX deadlines_in_order ON deadlines (state, due);

-- When a job's last attempt began.
ALTER TABLE jobs ADD COLUMN started REAL;
