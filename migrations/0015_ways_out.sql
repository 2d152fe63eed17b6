-- The server works out destroy_at. The column is a copy for those who read the table.
DROP TRIGGER set_destroy_at_by_cohort ON environments;
DROP TRIGGER set_destroy_at ON environments;
DROP FUNCTION end_with_cohort, end_of, set_destroy_at, room;

ALTER TABLE labs
  -- Since when, and why, it cannot be stopped, saved or removed.
  ADD COLUMN blocked_since   TIMESTAMPTZ,
  ADD COLUMN blocked_reason  TEXT,
  -- When a request last moved its environment's destroy_at, and to when (null for never). Its host
  -- keeps a copy, from which a restored database learns of a later move.
  ADD COLUMN deadline_set_at TIMESTAMPTZ,
  ADD COLUMN deadline        TIMESTAMPTZ;

CREATE INDEX blocked_labs ON labs (lab_host_id, blocked_since) WHERE blocked_since IS NOT NULL;

ALTER TABLE orphans ADD COLUMN blocked_since TIMESTAMPTZ, ADD COLUMN blocked_reason TEXT;

-- A copy of its longest blocked lab's, which may be one that a reset has left behind.
ALTER TABLE environments ADD COLUMN blocked_since TIMESTAMPTZ, ADD COLUMN blocked_reason TEXT;

ALTER TABLE host_status
  -- The highest field number of a lab's spec that its agent knows.
  ADD COLUMN spec_version BIGINT NOT NULL DEFAULT 25,
  -- Its students' activity could last be seen: it was up, and so was a gateway.
  ADD COLUMN watched_at   TIMESTAMPTZ;

-- One row, once a gateway has run.
CREATE TABLE gateway_status (
  only_row BOOLEAN PRIMARY KEY DEFAULT true CHECK (only_row),
  up_at    TIMESTAMPTZ NOT NULL
);

-- An empty batch is a gateway's heartbeat, so its role needs no further grant.
CREATE OR REPLACE FUNCTION gateway_record_activity(ids UUID[]) RETURNS SETOF UUID
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
  INSERT INTO gateway_status (up_at) SELECT now() WHERE cardinality(ids) = 0
  ON CONFLICT (only_row) DO UPDATE SET up_at = now();
  SELECT restart_clock(free.environment_id) FROM (
    SELECT environment_id FROM environments
    WHERE environment_id = ANY (ids) AND status NOT IN ('destroying', 'destroyed')
    FOR NO KEY UPDATE SKIP LOCKED) free;
END;
