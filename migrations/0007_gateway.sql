-- The gateway's role is granted the four gateway_* functions and no table. They hand out no token,
-- and a cookie only for a ticket, so the role learns no credential that a student did not show it.
-- Their bodies are bound to their tables here, where no caller's search_path has a say.

-- A copy of each template's ignore_activity, which the reaper keeps current.
CREATE TABLE ignored_activity (
  template TEXT PRIMARY KEY,
  paths    TEXT[] NOT NULL
);

CREATE TABLE tickets (
  ticket_digest  BYTEA PRIMARY KEY,
  environment_id UUID NOT NULL REFERENCES environments,
  token_digest   BYTEA NOT NULL,  -- a ticket ends with the token that it was issued for
  expires_at     TIMESTAMPTZ NOT NULL
);

CREATE INDEX tickets_by_environment ON tickets (environment_id, expires_at);

CREATE FUNCTION digest_of(secret TEXT) RETURNS BYTEA LANGUAGE sql STABLE
  RETURN sha256(convert_to(secret, 'UTF8'));

-- Derived and not stored, so it holds on every gateway and ends when the token is rotated.
CREATE FUNCTION cookie_of(environment UUID, token TEXT) RETURNS TEXT LANGUAGE sql STABLE
  RETURN encode(digest_of('cookie ' || environment::text || ' ' || token), 'hex');

CREATE FUNCTION restart_clock(environment UUID) RETURNS UUID LANGUAGE sql
BEGIN ATOMIC
  UPDATE environments SET last_active_at = clock_timestamp(), outage = '0', idle_warned = false
  WHERE environment_id = environment RETURNING environment_id;
END;

CREATE FUNCTION gateway_routes(ids UUID[])
RETURNS TABLE (
  environment_id UUID, status environment_status, token_digest BYTEA, cookie_digest BYTEA,
  lab_id TEXT, lab_host_id TEXT, endpoint TEXT, health_path TEXT, ignore_activity TEXT[],
  idle_seconds FLOAT8
) LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
  SELECT e.environment_id, e.status, digest_of(e.routing_token),
         digest_of(cookie_of(e.environment_id, e.routing_token)),
         e.lab_id, e.lab_host_id, h.endpoint, COALESCE(l.spec->>'health_path', ''),
         COALESCE(i.paths, '{}'), extract(epoch FROM LEAST(e.idle_after, e.abandoned_after))::float8
  FROM environments e
  JOIN labs l ON l.lab_id = e.lab_id
  JOIN lab_hosts h ON h.lab_host_id = e.lab_host_id
  LEFT JOIN ignored_activity i ON i.template = e.template
  WHERE e.environment_id = ANY (ids);
END;

-- A browser uses its ticket at once, so 30 seconds is ample. An environment keeps its newest 32,
-- which bounds what one student can make the table hold.
CREATE FUNCTION gateway_issue_ticket(token TEXT, ticket BYTEA)
RETURNS TABLE (environment_id UUID, status environment_status)
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
  INSERT INTO tickets
  SELECT ticket, e.environment_id, digest_of(token), now() + INTERVAL '30 seconds'
  FROM environments e WHERE e.routing_token = token;
  DELETE FROM tickets WHERE ticket_digest IN (
    SELECT t.ticket_digest FROM tickets t JOIN environments e USING (environment_id)
    WHERE e.routing_token = token ORDER BY t.expires_at DESC OFFSET 32);
  SELECT e.environment_id, e.status FROM environments e WHERE e.routing_token = token;
END;

-- The cookie, or null.
CREATE FUNCTION gateway_redeem_ticket(environment UUID, ticket TEXT) RETURNS TEXT
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
  DELETE FROM tickets t USING environments e
  WHERE t.ticket_digest = digest_of(ticket) AND t.environment_id = environment
    AND t.expires_at > now() AND e.environment_id = environment
    AND t.token_digest = digest_of(e.routing_token)
  RETURNING cookie_of(e.environment_id, e.routing_token);
END;

-- Returns the ids that it wrote. It waits for no row, so a batch cannot deadlock or be held up.
CREATE FUNCTION gateway_record_activity(ids UUID[]) RETURNS SETOF UUID
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
  SELECT restart_clock(free.environment_id) FROM (
    SELECT environment_id FROM environments
    WHERE environment_id = ANY (ids) AND status NOT IN ('destroying', 'destroyed')
    FOR NO KEY UPDATE SKIP LOCKED) free;
END;

REVOKE ALL ON FUNCTION
  gateway_routes, gateway_issue_ticket, gateway_redeem_ticket, gateway_record_activity FROM PUBLIC;
