CREATE SEQUENCE kept_work_version;

CREATE TABLE kept_work (
  student_id TEXT NOT NULL,
  template   TEXT NOT NULL,
  version    BIGINT NOT NULL DEFAULT nextval('kept_work_version'),
  archive    BYTEA NOT NULL,  -- a tar, with paths from the root
  saved_at   TIMESTAMPTZ NOT NULL DEFAULT now(),
  PRIMARY KEY (student_id, template)
);
