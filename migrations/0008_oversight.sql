-- Everybody who has held a GPU, with the Unix groups that a node last gave for them.
CREATE TABLE users (
    name        text PRIMARY KEY,
    unix_groups text[] NOT NULL DEFAULT '{}'
);
INSERT INTO users (name) SELECT DISTINCT owner FROM holdings;

-- Something that is told of once it has lasted: a blind node, or an owner over a quota. A row goes when it is over.
CREATE TABLE alarms (
    kind    text NOT NULL,
    key     text NOT NULL,
    since   timestamptz NOT NULL DEFAULT now(),
    told    boolean NOT NULL DEFAULT false,
    summary text NOT NULL,
    PRIMARY KEY (kind, key)
);

-- From now on this is cleared when the admins are told that the node is back.
UPDATE nodes SET told_silent = NULL WHERE told_silent < last_seen;

-- Which step of policy a warning belongs to.
ALTER TABLE notices ADD COLUMN warning jsonb;
ALTER TABLE deliveries ADD COLUMN warning jsonb, ADD COLUMN last_error text NOT NULL DEFAULT '';

-- What became of each delivery.
CREATE TABLE receipts (
    id        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at        timestamptz NOT NULL DEFAULT now(),
    channel   text NOT NULL,
    recipient text NOT NULL,
    kind      text NOT NULL,
    owner     text,
    what      text NOT NULL,
    result    text NOT NULL,
    detail    text NOT NULL
);
CREATE INDEX ON receipts (at);
CREATE INDEX ON receipts (owner, id);
