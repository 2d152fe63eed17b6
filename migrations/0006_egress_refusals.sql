CREATE TABLE egress_refusals (
  environment_id UUID NOT NULL REFERENCES environments,
  host           TEXT NOT NULL,
  reason         TEXT NOT NULL,
  count          BIGINT NOT NULL,
  last_at        TIMESTAMPTZ NOT NULL,
  PRIMARY KEY (environment_id, host, reason)
);
