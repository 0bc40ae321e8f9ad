-- The last line that a failed job has printed. It is kept out of `error`, which needs no login to be read.
ALTER TABLE jobs ADD COLUMN last_line TEXT NOT NULL DEFAULT '';

-- Format 1 had that line at the end of the error, after a colon.
UPDATE jobs SET last_line = error, error = 'the job has failed'
WHERE error LIKE 'exit code %: %' OR error LIKE 'ended by signal %: %';
UPDATE items SET error = 'the job has failed'
WHERE step LIKE 'task %' AND (error LIKE '%exit code %: %' OR error LIKE '%ended by signal %: %');
