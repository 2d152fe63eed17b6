CREATE TYPE environment_status AS ENUM (
  'requested', 'provisioning', 'running', 'resetting', 'suspended', 'destroying', 'destroyed', 'error'
);

CREATE TABLE environments (
  environment_id   UUID PRIMARY KEY DEFAULT gen_random_uuid(),
  student_id       TEXT NOT NULL,  -- opaque: no roster lives here
  lab_host_id      TEXT NOT NULL REFERENCES lab_hosts,
  status           environment_status NOT NULL DEFAULT 'requested',
  routing_token    TEXT NOT NULL,
  container_id     TEXT,
  container_name   TEXT,
  network_id       TEXT,
  network_name     TEXT,
  network_subnet   CIDR,
  image_ref        TEXT NOT NULL,
  cpu_limit        NUMERIC NOT NULL,
  mem_limit_mb     INTEGER NOT NULL,
  pids_limit       INTEGER NOT NULL,
  storage_limit_mb INTEGER NOT NULL,
  internal_ip      TEXT,
  internal_port    INTEGER NOT NULL DEFAULT 80,
  created_at       TIMESTAMPTZ NOT NULL DEFAULT now(),
  started_at       TIMESTAMPTZ,
  last_active_at   TIMESTAMPTZ,
  destroy_at       TIMESTAMPTZ,
  error_reason     TEXT,

  template            TEXT NOT NULL,
  error_code          TEXT,
  health              TEXT CHECK (health IN ('healthy', 'degraded')),
  health_detail       TEXT,
  storage_enforcement TEXT
);

CREATE UNIQUE INDEX idx_environments_routing_token ON environments (routing_token);
CREATE INDEX idx_environments_student ON environments (student_id);
CREATE INDEX idx_environments_status ON environments (status);
CREATE INDEX idx_environments_lab_host ON environments (lab_host_id);
CREATE UNIQUE INDEX one_live_environment_per_student ON environments (student_id)
  WHERE status <> 'destroyed';
CREATE INDEX environments_in_order ON environments (created_at, environment_id);
CREATE INDEX live_environments_in_order ON environments (created_at, environment_id)
  WHERE status <> 'destroyed';
CREATE INDEX live_environments_by_template ON environments (template, created_at, environment_id)
  WHERE status <> 'destroyed';
