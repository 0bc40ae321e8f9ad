-- One row: the latest time that a running pump's clock has shown. A new journal has none until a pump runs on it.
CREATE TABLE clock (
    reading REAL NOT NULL
);
INSERT INTO clock (reading) SELECT (SELECT coalesce(max(written), 0) FROM history) / 1000000000 FROM journal;
