CREATE TYPE lab_goal AS ENUM ('running', 'stopped', 'absent');

-- One container with its network and firewall chain, on one host.
CREATE TABLE labs (
  lab_id         TEXT PRIMARY KEY,
  lab_host_id    TEXT NOT NULL REFERENCES lab_hosts,
  environment_id UUID REFERENCES environments DEFERRABLE INITIALLY DEFERRED,
  spec           JSONB NOT NULL,

  -- Wanted. Each change of goal raises the generation.
  goal       lab_goal NOT NULL DEFAULT 'running',
  generation BIGINT NOT NULL DEFAULT 1,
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

-- The environment's lab columns are a copy of this lab.
ALTER TABLE environments ADD COLUMN lab_id TEXT NOT NULL UNIQUE REFERENCES labs;

-- Labs on a host that the database does not know, or that are ahead of it.
CREATE TABLE orphans (
  lab_host_id       TEXT NOT NULL REFERENCES lab_hosts ON DELETE CASCADE,
  lab_id            TEXT NOT NULL,
  generation        BIGINT NOT NULL,
  running           BOOLEAN NOT NULL,
  subnet            CIDR,
  first_seen_at     TIMESTAMPTZ NOT NULL DEFAULT now(),
  remove_generation BIGINT,  -- set on an operator's word
  PRIMARY KEY (lab_host_id, lab_id)
);

CREATE TABLE idempotency_keys (
  key        TEXT PRIMARY KEY,
  request    TEXT NOT NULL,  -- tells a repeat from another request under the same key
  lab_id     TEXT NOT NULL REFERENCES labs,
  created_at TIMESTAMPTZ NOT NULL DEFAULT now()
);
