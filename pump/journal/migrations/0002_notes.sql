-- The cursors and the checklist move into this table, in `_merge_key_value_tables`.
ALTER TABLE notes ADD COLUMN keep_until REAL;  -- NULL: for good
CREATE INDEX notes_by_age ON notes (keep_until) WHERE keep_until IS NOT NULL;
