CREATE TYPE lab_goal AS ENUM ('running', 'stopped', 'absent');

-- One container with its network and firewall chain, on one host.
CREATE TABLE labs (
  lab_id         TEXT PRIMARY KEY,
  lab_host_id    TEXT NOT NULL REFERENCES lab_hosts,
  template       TEXT NOT NULL,
  spec           JSONB NOT NULL,
  memory_mb      BIGINT NOT NULL GENERATED ALWAYS AS ((spec->'reserve_memory_mb')::bigint) STORED,
  milli_cpus     BIGINT NOT NULL GENERATED ALWAYS AS ((spec->'reserve_milli_cpus')::bigint) STORED,
  -- False while it has a place on its host that another lab is still leaving.
  admitted       BOOLEAN NOT NULL,

  -- Null while it is in its template's warm pool.
  environment_id   UUID REFERENCES environments DEFERRABLE INITIALLY DEFERRED,
  -- When, and in which generation, it became its environment's.
  given_at         TIMESTAMPTZ,
  first_generation BIGINT NOT NULL DEFAULT 1,
  -- The archive that it starts from, which is the only one that its own may replace.
  work_version     BIGINT,
  -- The lab that carries on what was asked of this one in successor_generation.
  successor            TEXT REFERENCES labs,
  successor_generation BIGINT,

  -- Wanted. Each change of goal raises the generation.
  goal       lab_goal NOT NULL DEFAULT 'running',
  generation BIGINT NOT NULL DEFAULT 1,
  request_id TEXT,
  -- Once stopped, it is to be saved and then removed.
  saving     BOOLEAN NOT NULL DEFAULT false,
  -- The last generation that the host has answered for. Lowered to have the lab sent again.
  sent_generation BIGINT NOT NULL DEFAULT 0,

  -- Observed: the last generation that the host reported, reached, ran in, and failed in.
  reported_generation BIGINT NOT NULL DEFAULT 0,
  settled_generation  BIGINT NOT NULL DEFAULT 0,
  ready_generation    BIGINT NOT NULL DEFAULT 0,
  failed_generation   BIGINT NOT NULL DEFAULT 0,
  error_code          TEXT,
  error_reason        TEXT,
  container_id        TEXT,
  network_id          TEXT,
  subnet              CIDR,
  address             TEXT,
  degraded            TEXT,
  storage_enforcement TEXT,

  created_at  TIMESTAMPTZ NOT NULL DEFAULT now(),
  released_at TIMESTAMPTZ  -- its removal was confirmed, or it became an orphan
);

CREATE INDEX labs_by_environment ON labs (environment_id);
CREATE INDEX live_labs_by_host ON labs (lab_host_id) WHERE released_at IS NULL;
CREATE INDEX labs_to_send ON labs (lab_host_id, created_at)
  WHERE released_at IS NULL AND sent_generation < generation;
CREATE INDEX labs_with_chores ON labs (lab_host_id, created_at)
  WHERE released_at IS NULL AND (saving OR NOT admitted);
CREATE INDEX warm_labs ON labs (template, created_at)
  WHERE environment_id IS NULL AND goal = 'running';
CREATE INDEX labs_lately_given ON labs (given_at) WHERE released_at IS NULL;

-- The environment's lab columns are a copy of this lab.
ALTER TABLE environments ADD COLUMN lab_id TEXT NOT NULL UNIQUE REFERENCES labs;

-- Labs on a host that the database does not know, or that are ahead of it.
CREATE TABLE orphans (
  lab_host_id       TEXT NOT NULL REFERENCES lab_hosts ON DELETE CASCADE,
  lab_id            TEXT NOT NULL,
  generation        BIGINT NOT NULL,
  running           BOOLEAN NOT NULL,
  subnet            CIDR,
  memory_mb         BIGINT NOT NULL DEFAULT 0,
  milli_cpus        BIGINT NOT NULL DEFAULT 0,
  first_seen_at     TIMESTAMPTZ NOT NULL DEFAULT now(),
  remove_generation BIGINT,  -- set on an operator's word
  remove_request_id TEXT,
  PRIMARY KEY (lab_host_id, lab_id)
);

CREATE TABLE idempotency_keys (
  key        TEXT PRIMARY KEY,
  request    TEXT NOT NULL,  -- tells a repeat from another request under the same key
  lab_id     TEXT NOT NULL REFERENCES labs,
  generation BIGINT NOT NULL,
  created_at TIMESTAMPTZ NOT NULL DEFAULT now()
);

-- Why a template's pool is not filling. A row counts only while its spec is the template's.
CREATE TABLE pool_failures (
  template   TEXT PRIMARY KEY,
  spec       JSONB NOT NULL,
  failures   INTEGER NOT NULL,
  last_error TEXT NOT NULL,
  retry_at   TIMESTAMPTZ NOT NULL
);
