-- The claim whose failure an alarm has reported. A dead item with another claim is still to be reported.
ALTER TABLE items ADD COLUMN reported INTEGER NOT NULL DEFAULT -1;
UPDATE items SET reported = claim WHERE dead = 1;
CREATE INDEX items_unreported ON items (flow, dead, id) WHERE dead = 1 AND reported <> claim;
