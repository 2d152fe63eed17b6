CREATE TABLE environment_events (
  id             BIGSERIAL PRIMARY KEY,
  environment_id UUID NOT NULL REFERENCES environments,
  event_type     TEXT NOT NULL,
  actor          TEXT NOT NULL,
  detail         JSONB,
  created_at     TIMESTAMPTZ NOT NULL DEFAULT now(),

  -- The request that wrote it. Plain text, so that the trail outlives a revoked key.
  key_name   TEXT,
  request_id TEXT
);

CREATE INDEX idx_env_events_environment ON environment_events (environment_id);

-- A lab or its host can cause these events at will. An environment gets 100 of them a day, which
-- is enough to see what is wrong. Its health is kept current regardless.
CREATE FUNCTION ration_host_events() RETURNS TRIGGER LANGUAGE plpgsql AS $$
BEGIN
  RETURN CASE WHEN count(*) < 100 THEN NEW END FROM environment_events
  WHERE environment_id = NEW.environment_id AND created_at > now() - INTERVAL '1 day'
    AND event_type = ANY (TG_ARGV);
END $$;

CREATE TRIGGER ration_host_events BEFORE INSERT ON environment_events FOR EACH ROW
WHEN (NEW.event_type IN ('degraded', 'recovered', 'oom_kill', 'storage_warning'))
EXECUTE FUNCTION ration_host_events('degraded', 'recovered', 'oom_kill', 'storage_warning');
