-- What policy is counting down to on each node, for people to see. Each round works it out anew, so no
-- decision rests on it.
CREATE TABLE countdowns (
    node text PRIMARY KEY REFERENCES nodes ON DELETE CASCADE,
    body jsonb NOT NULL
);

-- For what one user has lost.
CREATE INDEX ON orders (created_at);
