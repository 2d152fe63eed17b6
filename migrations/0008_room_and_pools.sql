-- What the operator allows on a host. What the host reports can only lower it.
ALTER TABLE lab_hosts
  ADD COLUMN memory_mb BIGINT CHECK (memory_mb >= 0),
  ADD COLUMN cpus      NUMERIC CHECK (cpus BETWEEN 0 AND 1000000),
  ADD COLUMN max_labs  INTEGER CHECK (max_labs >= 0);

ALTER TABLE host_status
  ADD COLUMN memory_mb   BIGINT NOT NULL DEFAULT 0,
  ADD COLUMN milli_cpus  BIGINT NOT NULL DEFAULT 0,
  ADD COLUMN subnets     BIGINT NOT NULL DEFAULT 0,
  ADD COLUMN start_slots BIGINT NOT NULL DEFAULT 0;

ALTER TABLE orphans
  ADD COLUMN memory_mb  BIGINT NOT NULL DEFAULT 0,
  ADD COLUMN milli_cpus BIGINT NOT NULL DEFAULT 0;

-- A lab with no environment is in its template's warm pool.
ALTER TABLE labs
  ADD COLUMN template   TEXT NOT NULL,
  ADD COLUMN memory_mb  BIGINT NOT NULL GENERATED ALWAYS AS ((spec->'reserve_memory_mb')::bigint) STORED,
  ADD COLUMN milli_cpus BIGINT NOT NULL GENERATED ALWAYS AS ((spec->'reserve_milli_cpus')::bigint) STORED,
  -- False while it has a place on its host that another lab is still leaving.
  ADD COLUMN admitted   BOOLEAN NOT NULL,
  -- When, and in which generation, it became its environment's.
  ADD COLUMN given_at         TIMESTAMPTZ,
  ADD COLUMN first_generation BIGINT NOT NULL DEFAULT 1,
  -- The lab that carries on what was asked of this one in successor_generation.
  ADD COLUMN successor            TEXT REFERENCES labs,
  ADD COLUMN successor_generation BIGINT;

CREATE INDEX warm_labs ON labs (template, created_at)
  WHERE environment_id IS NULL AND goal = 'running';

ALTER TABLE idempotency_keys ADD COLUMN generation BIGINT NOT NULL;

-- Why a template's pool is not filling. A row counts only while its spec is the template's.
CREATE TABLE pool_failures (
  template   TEXT PRIMARY KEY,
  spec       JSONB NOT NULL,
  failures   INTEGER NOT NULL,
  last_error TEXT NOT NULL,
  retry_at   TIMESTAMPTZ NOT NULL
);

-- A server holds this lock from when it has compared the host's listing with this very database.
-- Unlike a column, it cannot come back with a restore.
CREATE FUNCTION compared_lock(host TEXT) RETURNS BIGINT LANGUAGE sql IMMUTABLE
  RETURN hashtextextended('compared ' || host, 0);

CREATE FUNCTION room(memory_mb NUMERIC, milli_cpus NUMERIC, labs NUMERIC) RETURNS JSONB LANGUAGE sql STABLE
  RETURN jsonb_build_object(
    'memory_mb', COALESCE(memory_mb, 0), 'milli_cpus', COALESCE(milli_cpus, 0), 'labs', COALESCE(labs, 0));
