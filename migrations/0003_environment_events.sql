CREATE TABLE environment_events (
  id             BIGSERIAL PRIMARY KEY,
  environment_id UUID NOT NULL REFERENCES environments,
  event_type     TEXT NOT NULL,
  actor          TEXT NOT NULL,
  detail         JSONB,
  created_at     TIMESTAMPTZ NOT NULL DEFAULT now()
);

CREATE INDEX idx_env_events_environment ON environment_events (environment_id);
