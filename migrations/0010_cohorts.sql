CREATE TABLE cohorts (
  name       TEXT PRIMARY KEY,
  template   TEXT NOT NULL,
  ends_at    TIMESTAMPTZ,
  reset_key  TEXT,  -- the Idempotency-Key of its last reset
  created_at TIMESTAMPTZ NOT NULL DEFAULT now()
);

CREATE TYPE member_action AS ENUM (
  'create', 'retry', 'reset', 'clean_reset', 'destroy', 'discard', 'remove'
);

CREATE TABLE cohort_members (
  cohort         TEXT NOT NULL REFERENCES cohorts,
  student_id     TEXT NOT NULL,
  position       INTEGER NOT NULL,
  environment_id UUID REFERENCES environments,

  -- What is still to be done for this student.
  action     member_action,
  actor      TEXT NOT NULL,
  key_name   TEXT,
  request_id TEXT,
  asked_at   TIMESTAMPTZ NOT NULL DEFAULT now(),
  not_before TIMESTAMPTZ NOT NULL DEFAULT now(),
  -- Why the last action was refused.
  code   TEXT,
  detail TEXT,
  PRIMARY KEY (cohort, student_id)
);

CREATE INDEX members_to_act_on ON cohort_members (not_before, position) WHERE action IS NOT NULL;

ALTER TABLE environments ADD COLUMN cohort TEXT REFERENCES cohorts;
CREATE INDEX environments_by_cohort ON environments (cohort) WHERE cohort IS NOT NULL;

-- Bound to its table here, so that no caller's temporary table can stand in for it.
CREATE FUNCTION end_of(cohort TEXT) RETURNS TIMESTAMPTZ LANGUAGE sql STABLE
  RETURN (SELECT ends_at FROM cohorts WHERE name = cohort);

-- A cohort's end takes the place of every other rule.
CREATE FUNCTION end_with_cohort() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
  NEW.destroy_at := COALESCE(end_of(NEW.cohort), NEW.destroy_at);
  RETURN NEW;
END $$;

-- Triggers fire in the order of their names, so this one follows set_destroy_at.
CREATE TRIGGER set_destroy_at_by_cohort BEFORE INSERT OR UPDATE ON environments FOR EACH ROW
  WHEN (NEW.cohort IS NOT NULL AND NEW.status NOT IN ('destroying', 'destroyed'))
  EXECUTE FUNCTION end_with_cohort();

CREATE VIEW member_states AS
SELECT m.cohort, m.student_id, m.position, m.environment_id,
       COALESCE(m.code, e.error_code) AS code, COALESCE(m.detail, e.error_reason) AS detail,
       CASE WHEN m.action IS NOT NULL THEN 'pending'
            WHEN m.code IS NOT NULL OR e.error_code IS NOT NULL THEN 'failed'
            WHEN e.status IN ('requested', 'provisioning', 'resetting') THEN 'starting'
            WHEN e.status = 'running' THEN 'ready'
            WHEN e.status = 'suspended' THEN 'suspended'
            WHEN e.status = 'destroying' THEN 'ending'
            ELSE 'ended' END AS state
FROM cohort_members m LEFT JOIN environments e USING (environment_id);
