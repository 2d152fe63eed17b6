CREATE SEQUENCE kept_work_version;

CREATE TABLE kept_work (
  student_id TEXT NOT NULL,
  template   TEXT NOT NULL,
  version    BIGINT NOT NULL DEFAULT nextval('kept_work_version'),
  archive    BYTEA NOT NULL,  -- a tar, with paths from the root
  saved_at   TIMESTAMPTZ NOT NULL DEFAULT now(),
  PRIMARY KEY (student_id, template)
);

ALTER TABLE labs
  -- The archive that it starts from, which is the only one that its own may replace.
  ADD COLUMN work_version BIGINT,
  -- Once stopped, it is to be saved and then removed.
  ADD COLUMN saving BOOLEAN NOT NULL DEFAULT false;

CREATE INDEX labs_with_chores ON labs (lab_host_id, created_at)
  WHERE released_at IS NULL AND (saving OR NOT admitted);
