ALTER TABLE lab_hosts
  -- It gives up its warm labs too.
  ADD COLUMN draining   BOOLEAN NOT NULL DEFAULT false,
  -- The row stays for the environments that name it, and so that its id, and with that its
  -- certificate, is never trusted again.
  ADD COLUMN removed_at TIMESTAMPTZ,
  ADD CONSTRAINT removed_hosts_take_no_labs CHECK (NOT (enabled AND removed_at IS NOT NULL));

ALTER TABLE host_status
  ADD COLUMN free_disk_mb  BIGINT NOT NULL DEFAULT 0,
  -- The templates' images that it has, and why another could not be pulled.
  ADD COLUMN images        TEXT[] NOT NULL DEFAULT '{}',
  ADD COLUMN image_problem TEXT;

CREATE INDEX labs_lately_given ON labs (given_at) WHERE released_at IS NULL;
