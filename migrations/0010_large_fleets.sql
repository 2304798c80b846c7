-- All at once and in the order of a node's event, so that a deadlock with an older controller loses no work.
LOCK TABLE online_nodes, groups, holdings, gaps, reports;

-- Holdings by how long they lasted: class N is up to 2^N seconds, and 32 is longer or still open.
CREATE FUNCTION length_class(length interval) RETURNS integer LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT least(ceil(ln(greatest(coalesce(date_part('epoch', length), 1e10), 1)) / ln(2::float8)), 32)::integer
$$;
CREATE INDEX holdings_by_length ON holdings (length_class(ended_at - started_at), started_at) INCLUDE (ended_at, id);

-- Those that touch a period. Within one class they began shortly before it, so this reads about as many
-- as it finds, however long ago the period was.
CREATE FUNCTION holdings_between(since timestamptz, until timestamptz) RETURNS SETOF holdings
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT found.* FROM generate_series(0, 32) class, LATERAL (
        SELECT * FROM holdings
        WHERE length_class(ended_at - started_at) = class AND started_at <= until
            AND started_at >= CASE class WHEN 32 THEN '-infinity' ELSE since - make_interval(secs => 2 ^ class + 1) END
            -- In a form that no other index fits, since stale statistics can make one look better.
            AND coalesce(ended_at, 'infinity') >= since
        OFFSET 0
    ) found
$$;
CREATE INDEX ON gaps (ended_at);

-- Each user's usage from midnight in UTC up to a moment. Like the sums of whole days, it is only a cache.
CREATE TABLE usage_so_far (
    until timestamptz PRIMARY KEY,
    -- Null while they are being made.
    sums  jsonb
);

-- The same nodes as before. By its statistics of `last_seen`, which are always old, Postgres expected none,
-- and then compared each node with every other. Of a `coalesce` it expects half.
CREATE OR REPLACE VIEW online_nodes AS
    SELECT name FROM nodes WHERE coalesce(session IS NOT NULL AND last_seen > now() - interval '30 seconds', false);

-- Most groups are active, and most questions about a whole fleet are about the others.
CREATE INDEX inactive_groups ON groups (node) WHERE verdict <> 'active';
CREATE INDEX stalled_groups ON groups (node) WHERE body->>'stalled_ms' IS NOT NULL;

-- `brief` is the report for a brief list: see `ListRequest`. A report is written after its groups.
ALTER TABLE reports
    ADD COLUMN brief json,
    ADD COLUMN has_trouble boolean NOT NULL DEFAULT false,
    ADD COLUMN active_groups bigint NOT NULL DEFAULT 0,
    ADD COLUMN active_bytes numeric NOT NULL DEFAULT 0;
CREATE FUNCTION summarise_report() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.has_trouble := coalesce(NEW.body @@ '$.partial == true || exists($.cannot_write)', false);
    SELECT count(*), coalesce(sum(bytes), 0) INTO NEW.active_groups, NEW.active_bytes
    FROM groups WHERE node = NEW.node AND verdict = 'active';
    WITH active AS (
        SELECT uuid #>> '{}' AS uuid, jsonb_agg(DISTINCT body->'owner') AS users
        FROM groups, jsonb_array_elements(
            jsonb_path_query_array(body, '$.memory[*] ? (@.bytes > 0).uuid') || jsonb_path_query_array(body, '$.allocations[*].uuid')
        ) uuid
        WHERE node = NEW.node AND verdict = 'active' GROUP BY 1
    )
    SELECT NEW.body - 'reset_facts' || jsonb_build_object('gpus', coalesce(jsonb_agg(
        jsonb_strip_nulls(gpu - '{bus_id,minor,reserved_bytes,unclaimed}'::text[] || jsonb_build_object(
            'active_users', users, 'mig', nullif(gpu->'mig', 'false'), 'unified_memory', nullif(gpu->'unified_memory', 'false')
        )) ORDER BY place
    ), '[]'))
    INTO NEW.brief
    FROM jsonb_array_elements(NEW.body->'gpus') WITH ORDINALITY AS gpus (gpu, place) LEFT JOIN active ON uuid = gpu->>'uuid';
    RETURN NEW;
END $$;
CREATE TRIGGER summarise BEFORE INSERT OR UPDATE ON reports FOR EACH ROW EXECUTE FUNCTION summarise_report();
UPDATE reports SET body = body;
