-- Different files with one local path take turns there, in the order of `turn`.
ALTER TABLE items ADD COLUMN path INTEGER;  -- a digest of the flow and the path; NULL if nothing waits for it
ALTER TABLE items ADD COLUMN turn REAL;
ALTER TABLE items ADD COLUMN file BLOB;     -- the same for all versions of one file
CREATE INDEX items_by_path ON items (path, turn, id) WHERE path IS NOT NULL;

-- Whose file is at the path.
ALTER TABLE targets ADD COLUMN flow TEXT;
ALTER TABLE targets ADD COLUMN file BLOB;
