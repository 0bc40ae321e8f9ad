-- The WNM files that each output has announced, so that a later version goes out as an update.
CREATE TABLE published (
    key BLOB PRIMARY KEY,       -- a digest of the output's name and the data_id
    first_time REAL NOT NULL,   -- the publication time with which it first went out
    keep_until REAL NOT NULL
) WITHOUT ROWID;
CREATE INDEX published_by_age ON published (keep_until);
