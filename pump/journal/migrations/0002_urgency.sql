-- How far an item's priority is above the lowest in its flow. Flows with one priority have no index to keep.
ALTER TABLE routes ADD COLUMN urgency INTEGER NOT NULL DEFAULT 0;
CREATE INDEX urgent_routes ON routes (flow, origin, retried, urgency DESC, due, item) WHERE urgency > 0;
