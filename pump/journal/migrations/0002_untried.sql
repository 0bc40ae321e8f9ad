-- The items that a later change at a related path waits for. A backlog that has had its try is not among them.
CREATE INDEX untried_items ON items (flow, dead, id) WHERE attempts = 0 OR step = 'order' OR owner IS NOT NULL;
