-- Only a shared journal has rows here.

-- The running pumps. One that does not renew its lease in time loses all that it has claimed.
CREATE TABLE leases (
    owner TEXT PRIMARY KEY,
    place TEXT NOT NULL,                    -- its host and state directory, which only one process can have
    expires REAL NOT NULL                   -- by the database's clock
);

-- What only one pump may do at a time, such as a poll.
CREATE TABLE duties (
    key BLOB PRIMARY KEY,
    owner TEXT NOT NULL
);
