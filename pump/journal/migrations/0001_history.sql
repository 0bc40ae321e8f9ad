-- What happened: each row holds the events of a second or two.
CREATE TABLE history (
    shelf TEXT NOT NULL,
    written INTEGER NOT NULL,               -- nanoseconds since 1970
    low INTEGER NOT NULL,                   -- the range of item ids among the events
    high INTEGER NOT NULL,
    size INTEGER NOT NULL,
    events BLOB NOT NULL,                   -- a list in MessagePack, deflated
    PRIMARY KEY (shelf, written)
);
-- Sizes and ranges are read from this alone, without touching the events.
CREATE INDEX history_in_order ON history (shelf, written, size, low, high);
