-- longhold's schema for PostgreSQL 15 and later, format 1.
-- Run it in one transaction, as the role that is to own the schema.

DO $$
BEGIN
    IF pg_catalog.current_setting('server_encoding') <> 'UTF8' THEN
        RAISE 'longhold needs a database whose encoding is UTF8, and this one has %',
            pg_catalog.current_setting('server_encoding');
    END IF;
    -- Not IF NOT EXISTS, which needs the right to create a schema even when there is one.
    IF pg_catalog.to_regnamespace('longhold') IS NULL THEN
        CREATE SCHEMA longhold;
    END IF;
END $$;

-- Whoever changes the log locks this row first.
CREATE TABLE longhold.format (version integer PRIMARY KEY);
INSERT INTO longhold.format VALUES (1);

-- Each change to the log replaces the one row with the next revision. An update would leave a
-- chain of versions for every reader to walk while a long transaction holds vacuum back.
CREATE TABLE longhold.extent (
    revision         bigint PRIMARY KEY,
    head             bigint NOT NULL,
    trimmed          bigint NOT NULL,
    bytes            bigint NOT NULL,
    -- The epoch of the next event, if this is still the server and the row that were written.
    tag              bigint NOT NULL,
    origin           text NOT NULL,
    written_by       xid8 NOT NULL DEFAULT pg_catalog.pg_current_xact_id(),
    revoked_revision bigint NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000,
        vacuum_truncate = false);
INSERT INTO longhold.extent VALUES (0, 0, 0, 0, 0, '', DEFAULT, 0);

CREATE TABLE longhold.epochs (first bigint PRIMARY KEY, tag bigint NOT NULL);
INSERT INTO longhold.epochs
VALUES (0, pg_catalog.hashtextextended(pg_catalog.gen_random_uuid()::text, 0));

-- `data` is text, since jsonb would reorder keys and refuse \u0000.
CREATE TABLE longhold.events (
    position bigint PRIMARY KEY,
    time_ms  bigint NOT NULL,
    tenant   text COLLATE "C" NOT NULL,
    channel  text COLLATE "C" NOT NULL,
    type     text NOT NULL,
    data     text NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = false);

-- By segment first, so that entries are added at one end and removed from the other, and a
-- prefix is one short range in each segment.
CREATE INDEX events_by_channel ON longhold.events ((position / 4096), tenant, channel, position);

CREATE TABLE longhold.idempotency (
    tenant      text COLLATE "C" NOT NULL,
    key         text COLLATE "C" NOT NULL,
    fingerprint bytea NOT NULL,
    first       bigint NOT NULL,
    tag         bigint NOT NULL,
    time_ms     bigint NOT NULL,
    PRIMARY KEY (tenant, key)
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX idempotency_by_time ON longhold.idempotency (time_ms);

CREATE TABLE longhold.state (
    tenant        text COLLATE "C" NOT NULL,
    channel       text COLLATE "C" NOT NULL,
    key           text COLLATE "C" NOT NULL,
    position      bigint NOT NULL,
    tag           bigint NOT NULL,
    is_final      boolean NOT NULL,
    expires_at_ms bigint,
    lease_ms      bigint,
    stalls_at_ms  bigint,
    due_at_ms     bigint,
    value         text NOT NULL,
    PRIMARY KEY (tenant, channel, key)
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX state_by_due_time ON longhold.state (due_at_ms) WHERE due_at_ms IS NOT NULL;

CREATE TABLE longhold.state_totals (
    tenant text COLLATE "C" PRIMARY KEY,
    keys   bigint NOT NULL,
    bytes  bigint NOT NULL
);

-- A claim may hold a NUL, and be too long for an index.
CREATE TABLE longhold.revocations (
    tenant   text COLLATE "C" NOT NULL,
    claim    text COLLATE "C" NOT NULL,
    value    bytea NOT NULL,
    time_ms  bigint NOT NULL,
    revision bigint NOT NULL DEFAULT 0,
    digest   bytea GENERATED ALWAYS AS (pg_catalog.sha256(value)) STORED,
    PRIMARY KEY (tenant, claim, digest)
);
CREATE INDEX revocations_by_time ON longhold.revocations (time_ms);
CREATE INDEX revocations_by_revision ON longhold.revocations (revision);

-- What applications have published, until a gateway gives it a position. With a key, the row is
-- a write of state, and with no data as well, a removal.
CREATE TABLE longhold.staged (
    id       bigint GENERATED ALWAYS AS IDENTITY (CACHE 1) PRIMARY KEY,
    xid      xid8 NOT NULL DEFAULT pg_catalog.pg_current_xact_id(),
    tenant   text NOT NULL,
    channel  text NOT NULL,
    type     text,
    key      text,
    ttl_ms   bigint,
    lease_ms bigint,
    is_final boolean NOT NULL DEFAULT false,
    data     text
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000,
        vacuum_truncate = false);
CREATE INDEX staged_by_transaction ON longhold.staged (xid);
CREATE INDEX staged_endings ON longhold.staged (tenant, channel, key, id)
    WHERE is_final OR data IS NULL;

-- Staged rows that were committed and could not be applied.
CREATE TABLE longhold.rejected (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    rejected_at timestamptz NOT NULL DEFAULT pg_catalog.now(),
    reason      text NOT NULL,
    staged      text NOT NULL
);

-- One row. Each gateway writes its own limits here as it starts.
CREATE TABLE longhold.settings (
    is_the_row  boolean PRIMARY KEY DEFAULT true CHECK (is_the_row),
    event_bytes bigint NOT NULL DEFAULT 262144,
    state_keys  bigint NOT NULL DEFAULT 1000000,
    state_bytes bigint NOT NULL DEFAULT 1073741824
);
INSERT INTO longhold.settings DEFAULT VALUES;

-- The generated signing secret, or NULL once a gateway has started with auth.secret.
CREATE TABLE longhold.secret (
    is_the_row boolean PRIMARY KEY DEFAULT true CHECK (is_the_row),
    generated  text
);

-- The first `most` staged rows. Those of transactions that had ended by the snapshot `drained`
-- are known to be gone, so their dead versions are not scanned again.
CREATE FUNCTION longhold.staged_ids(drained pg_snapshot, most integer) RETURNS bigint[]
LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off
AS $$
DECLARE
    ids bigint[] := ARRAY(
        SELECT id FROM longhold.staged WHERE xid >= pg_snapshot_xmax(drained)
        UNION ALL
        SELECT id FROM longhold.staged WHERE xid = ANY (ARRAY(SELECT pg_snapshot_xip(drained)))
        LIMIT most);
BEGIN
    IF cardinality(ids) = most AND most > 1 THEN
        RETURN ARRAY(SELECT id FROM longhold.staged ORDER BY id LIMIT most);
    END IF;
    RETURN ids;
END $$;

-- The first `most` positions in some ranges of channels, and how far the search went.
CREATE FUNCTION longhold.find(
    of_tenant text, lows text[], highs text[], after bigint, through bigint, most integer,
    OUT positions bigint[], OUT reached bigint)
LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    segment bigint;
    seeks integer := 0;
BEGIN
    positions := '{}';
    reached := after;
    WHILE reached < through AND cardinality(positions) < most AND seeks < 2048 LOOP
        segment := (reached + 1) / 4096;
        -- OFFSET 0 keeps the bounds on position from luring the planner to the primary key.
        positions := positions || ARRAY(
            SELECT found.position FROM unnest(lows, highs) AS wanted (low, high), LATERAL (
                SELECT position FROM longhold.events
                WHERE position / 4096 = segment AND tenant = of_tenant
                    AND channel BETWEEN low AND high
                OFFSET 0) AS found
            WHERE found.position > after AND found.position <= through
            ORDER BY 1 LIMIT most - cardinality(positions));
        reached := least(through, segment * 4096 + 4095);
        seeks := seeks + cardinality(lows) + 7;
    END LOOP;
    IF cardinality(positions) = most THEN
        reached := positions[most];
    END IF;
END $$;

CREATE FUNCTION longhold.check_name(what text, given text) RETURNS void
LANGUAGE plpgsql IMMUTABLE
AS $$
BEGIN
    IF given IS NULL OR octet_length(given) NOT BETWEEN 1 AND 255
        OR given COLLATE "C" ~ E'[\\u0001-\\u001f\\u007f-\\u009f]'
        OR what IN ('channel', 'key') AND (given IN ('.', '..') OR strpos(given, '/') > 0)
        OR what = 'channel' AND given COLLATE "C" ~
            E'[ ,*\\u00a0\\u1680\\u2000-\\u200a\\u2028\\u2029\\u202f\\u205f\\u3000]'
    THEN
        RAISE invalid_parameter_value USING MESSAGE = format(
            'longhold: %s %s must have 1 to 255 bytes, and no control characters%s',
            what, coalesce(to_json(left(given, 60))::text, 'NULL'),
            CASE what
                WHEN 'channel' THEN ', white space, "/", "," or "*", and not be "." or ".."'
                WHEN 'key' THEN ' or "/", and not be "." or ".."'
                ELSE ''
            END);
    END IF;
END $$;

-- Returns the JSON without a byte order mark or the white space around it.
CREATE FUNCTION longhold.checked_json(what text, given text) RETURNS text
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    trimmed text := btrim(ltrim(given, chr(65279)), E' \t\r\n');
    most bigint := (SELECT event_bytes FROM longhold.settings);
    brackets text;
BEGIN
    IF given IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = format(
            'longhold: %s is NULL; pass JSON, or the text ''null'' for none', what);
    ELSIF octet_length(trimmed) > most THEN
        RAISE program_limit_exceeded USING MESSAGE = format(
            'longhold: %s has %s bytes, over the limit of %s (limits.event_bytes); '
            'publish a reference to the content instead', what, octet_length(trimmed), most);
    END IF;
    IF octet_length(trimmed) - octet_length(replace(replace(trimmed, '[', ''), '{', '')) > 100 THEN
        brackets := translate(regexp_replace(regexp_replace(
            trimmed COLLATE "C", E'\\\\.', '', 'g'), '"[^"]*"|[^][{}"]+', '', 'g'), '{}', '[]');
        -- Each pass removes the innermost level.
        FOR level IN 1..100 LOOP
            brackets := replace(brackets, '[]', '');
        END LOOP;
        IF strpos(brackets, '[]') > 0 THEN
            RAISE invalid_parameter_value USING MESSAGE = format(
                'longhold: %s is nested more than 100 levels deep; '
                'flatten it, or send it as a string', what);
        END IF;
    END IF;
    RETURN trimmed::json::text;
END $$;

CREATE FUNCTION longhold.publish(
    channel text, type text DEFAULT 'message', data text DEFAULT 'null',
    tenant text DEFAULT 'default') RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    PERFORM longhold.check_name('tenant', tenant), longhold.check_name('channel', channel),
        longhold.check_name('type', type);
    IF type IN ('state.put', 'state.deleted') THEN
        RAISE invalid_parameter_value USING MESSAGE = format(
            'longhold: only a write of state makes an event of type %s; '
            'use longhold.put_state, or another type', type);
    END IF;
    INSERT INTO longhold.staged (tenant, channel, type, data)
    VALUES (tenant, channel, type, longhold.checked_json('data', data));
END $$;

CREATE FUNCTION longhold.put_state(
    channel text, key text, value text, tenant text DEFAULT 'default',
    ttl double precision DEFAULT NULL, lease double precision DEFAULT NULL,
    final boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
-- A scan of all that is staged would make serializable callers conflict with each other.
SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    checked text := longhold.checked_json('the value', value);
    present record;
    growth bigint;
BEGIN
    PERFORM longhold.check_name('tenant', tenant), longhold.check_name('channel', channel),
        longhold.check_name('key', key);
    IF ttl NOT BETWEEN 0 AND 315360000 OR lease NOT BETWEEN 0 AND 315360000 THEN
        RAISE invalid_parameter_value USING MESSAGE =
            'longhold: ttl and lease are seconds from now, from 0 to ten years';
    ELSIF lease > 0 AND left(checked, 1) <> '{' THEN
        RAISE invalid_parameter_value USING MESSAGE =
            'longhold: a lease ends by merging in {"status":"stalled"}, '
            'so the value must be an object';
    END IF;
    -- One statement, since a gateway may move a row from the one table to the other at any time.
    SELECT octet_length(kept.value) AS bytes, coalesce(
        (SELECT s.is_final FROM longhold.staged AS s
         WHERE (s.tenant, s.channel, s.key) = (put_state.tenant, put_state.channel, put_state.key)
             AND (s.is_final OR s.data IS NULL) ORDER BY id DESC LIMIT 1),
        kept.is_final
            AND (kept.expires_at_ms <= extract(epoch FROM clock_timestamp()) * 1000) IS NOT TRUE
    ) AS is_final
    INTO present FROM (SELECT) AS one LEFT JOIN longhold.state AS kept
        ON (kept.tenant, kept.channel, kept.key)
            = (put_state.tenant, put_state.channel, put_state.key);
    IF present.is_final THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE =
            'longhold: this key was written with final => true, and keeps its value; '
            'delete it to use it again';
    END IF;
    growth := octet_length(checked)
        + coalesce(-present.bytes, octet_length(channel) + octet_length(key) + 64);
    IF growth > 0 AND EXISTS (
        SELECT FROM longhold.settings LEFT JOIN longhold.state_totals AS t
            ON t.tenant = put_state.tenant
        WHERE present.bytes IS NULL AND coalesce(t.keys, 0) >= state_keys
            OR coalesce(t.bytes, 0) + growth > state_bytes)
    THEN
        RAISE program_limit_exceeded USING MESSAGE =
            'longhold: this would take the tenant''s state over limits.state_keys or '
            'limits.state_bytes; delete keys, or give them a ttl';
    END IF;
    INSERT INTO longhold.staged (tenant, channel, key, ttl_ms, lease_ms, is_final, data)
    VALUES (tenant, channel, key, ceil(ttl * 1000), ceil(lease * 1000), final IS TRUE, checked);
END $$;

CREATE FUNCTION longhold.delete_state(channel text, key text, tenant text DEFAULT 'default')
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    PERFORM longhold.check_name('tenant', tenant), longhold.check_name('channel', channel),
        longhold.check_name('key', key);
    INSERT INTO longhold.staged (tenant, channel, key) VALUES (tenant, channel, key);
END $$;

-- json and jsonb are not cast to text by themselves.
CREATE FUNCTION longhold.publish(channel text, type text, data json, tenant text DEFAULT 'default')
RETURNS void LANGUAGE sql AS 'SELECT longhold.publish($1, $2, $3::text, $4)';

CREATE FUNCTION longhold.publish(channel text, type text, data jsonb, tenant text DEFAULT 'default')
RETURNS void LANGUAGE sql AS 'SELECT longhold.publish($1, $2, $3::text, $4)';

CREATE FUNCTION longhold.put_state(
    channel text, key text, value json, tenant text DEFAULT 'default',
    ttl double precision DEFAULT NULL, lease double precision DEFAULT NULL,
    final boolean DEFAULT false)
RETURNS void LANGUAGE sql AS 'SELECT longhold.put_state($1, $2, $3::text, $4, $5, $6, $7)';

CREATE FUNCTION longhold.put_state(
    channel text, key text, value jsonb, tenant text DEFAULT 'default',
    ttl double precision DEFAULT NULL, lease double precision DEFAULT NULL,
    final boolean DEFAULT false)
RETURNS void LANGUAGE sql AS 'SELECT longhold.put_state($1, $2, $3::text, $4, $5, $6, $7)';

-- The head, as the calling statement's snapshot sees it.
CREATE FUNCTION longhold.cursor() RETURNS text
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
    SELECT lpad(to_hex(head), 16, '0') || '-' || lpad(to_hex(
        (SELECT tag FROM longhold.epochs ORDER BY first DESC LIMIT 1)), 16, '0')
    FROM longhold.extent ORDER BY revision DESC LIMIT 1
$$;

-- Lets a role publish, write state and take a cursor, and read nothing.
CREATE FUNCTION longhold.grant_publishing(grantee text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    signature regprocedure;
BEGIN
    EXECUTE format('GRANT USAGE ON SCHEMA longhold TO %I', grantee);
    FOR signature IN SELECT oid FROM pg_proc WHERE pronamespace = 'longhold'::regnamespace
        AND proname IN ('publish', 'put_state', 'delete_state', 'cursor')
    LOOP
        EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %I', signature, grantee);
    END LOOP;
END $$;

-- Lets a role that does not own the schema run gateways.
CREATE FUNCTION longhold.grant_serving(grantee text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    EXECUTE format(
        'GRANT USAGE ON SCHEMA longhold TO %1$I;
         GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA longhold TO %1$I;
         GRANT EXECUTE ON FUNCTION longhold.staged_ids, longhold.find TO %1$I', grantee);
END $$;

REVOKE ALL ON ALL FUNCTIONS IN SCHEMA longhold FROM PUBLIC;
