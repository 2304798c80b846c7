-- The part of history that is nobody's holding: memory that no process explains, maintenance, and
-- times without figures. One that is of the whole node has no GPU.
CREATE TABLE conditions (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    node       text NOT NULL,
    kind       text NOT NULL,
    gpu        integer,
    uuid       text,
    started_at timestamptz NOT NULL,
    ended_at   timestamptz
);
CREATE INDEX open_conditions ON conditions (node) WHERE ended_at IS NULL;
CREATE INDEX ON conditions (node, id);
CREATE INDEX ON conditions (ended_at, started_at) WHERE ended_at IS NOT NULL;

-- How much memory was unexplained. A size lasts until the next one starts, or the condition ends.
CREATE TABLE condition_sizes (
    condition_id bigint NOT NULL REFERENCES conditions ON DELETE CASCADE,
    event        bigint NOT NULL,
    started_at   timestamptz NOT NULL,
    bytes        bigint NOT NULL,
    PRIMARY KEY (condition_id, event)
);

-- Each GPU that had unexplained memory in its node's last report, with how much and since when.
CREATE VIEW unexplained_memory AS
    SELECT node, uuid, started_at, (figures->>'unexplained_bytes')::bigint AS bytes
    FROM conditions JOIN reports USING (node), jsonb_array_elements(body->'gpus') figures
    WHERE kind = 'unexplained' AND ended_at IS NULL AND figures->>'uuid' = uuid;

-- A node where nothing changes sends nothing, so what its last report shows begins with that report.
WITH last_reports AS (
    SELECT node, maintenance, body, coalesce((body->>'at')::timestamptz, now()) AS at,
        NOT body @? '$.gpus[*] ? (@.used_bytes != null)' AND (gpus > 0 OR body @> '{"partial": true}') AS is_blind
    FROM reports
)
INSERT INTO conditions (node, kind, gpu, uuid, started_at)
SELECT node, CASE WHEN maintenance THEN 'maintenance' ELSE 'no-figures' END, NULL, NULL, at
FROM last_reports WHERE maintenance OR is_blind
UNION ALL
SELECT node, CASE WHEN used_bytes IS NULL THEN 'no-figures' ELSE 'unexplained' END, index, uuid, at
FROM last_reports, jsonb_to_recordset(body->'gpus')
    AS gpu (index integer, uuid text, used_bytes bigint, unexplained_bytes bigint, unified_memory boolean)
WHERE NOT maintenance AND NOT is_blind
    AND (used_bytes IS NULL OR unexplained_bytes > 256 * 1024 * 1024 AND unified_memory IS NOT TRUE);

INSERT INTO condition_sizes (condition_id, event, started_at, bytes)
SELECT id, 0, started_at, bytes FROM conditions JOIN unexplained_memory USING (node, uuid, started_at)
ON CONFLICT DO NOTHING;

CREATE INDEX ON memberships (node, joined_at);

-- The owners and jobs of an audit entry's groups, for an index. A job's name is cut to 12 characters,
-- since that much of a container's id is enough to ask for it.
CREATE FUNCTION owners_and_jobs(groups jsonb) RETURNS text[] LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT array_agg(DISTINCT key) FROM jsonb_array_elements(groups) it, LATERAL (
        SELECT 'owner ' || left(it->>'owner', 100)
        UNION ALL SELECT 'job ' || left(it->'job'->>'id', 12)
        UNION ALL SELECT 'job ' || left(name, 12) FROM jsonb_array_elements_text(it->'job_names') name
    ) keys (key) WHERE key IS NOT NULL
$$;
CREATE INDEX audit_by_owner_and_job ON audit USING gin (owners_and_jobs(groups));
CREATE INDEX ON audit (by, id);
CREATE INDEX ON audit (at);
