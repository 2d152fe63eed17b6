-- What an operator states of a host.
CREATE TABLE lab_hosts (
  lab_host_id   TEXT PRIMARY KEY,
  display_name  TEXT NOT NULL,
  endpoint      TEXT NOT NULL,  -- the agent's https:// address
  tls_ca_path   TEXT,
  tls_cert_path TEXT,           -- the controller certificate to dial it with
  tls_key_path  TEXT,
  enabled       BOOLEAN NOT NULL DEFAULT true,  -- takes new labs
  created_at    TIMESTAMPTZ NOT NULL DEFAULT now(),

  -- What its labs may reserve. What the host reports can only lower it.
  memory_mb BIGINT CHECK (memory_mb >= 0),
  cpus      NUMERIC CHECK (cpus BETWEEN 0 AND 1000000),
  max_labs  INTEGER CHECK (max_labs >= 0),

  -- It gives up its warm labs too.
  draining   BOOLEAN NOT NULL DEFAULT false,
  -- The row stays for the environments that name it, and so that its id, and with that its
  -- certificate, is never trusted again.
  removed_at TIMESTAMPTZ,
  CONSTRAINT removed_hosts_take_no_labs CHECK (NOT (enabled AND removed_at IS NOT NULL))
);

-- What was last heard of a host.
CREATE TABLE host_status (
  lab_host_id             TEXT PRIMARY KEY REFERENCES lab_hosts ON DELETE CASCADE,
  up_at                   TIMESTAMPTZ,  -- the agent and its Docker last answered
  problem                 TEXT,         -- why it cannot start labs
  agent_version           TEXT,
  firewall_repairs        BIGINT NOT NULL DEFAULT 0,
  last_firewall_repair_at TIMESTAMPTZ,

  memory_mb    BIGINT NOT NULL DEFAULT 0,
  milli_cpus   BIGINT NOT NULL DEFAULT 0,
  subnets      BIGINT NOT NULL DEFAULT 0,
  start_slots  BIGINT NOT NULL DEFAULT 0,
  free_disk_mb BIGINT NOT NULL DEFAULT 0,

  -- The templates' images that it has, and why another could not be pulled.
  images        TEXT[] NOT NULL DEFAULT '{}',
  image_problem TEXT
);

-- Agents report every 2 s. This rides out the restart of one, or of a server.
CREATE FUNCTION host_is_up(up_at TIMESTAMPTZ) RETURNS BOOLEAN LANGUAGE sql STABLE
  RETURN COALESCE(up_at > now() - INTERVAL '15 seconds', false);

-- A server holds this lock from when it has compared the host's listing with this very database.
-- Unlike a column, it cannot come back with a restore.
CREATE FUNCTION compared_lock(host TEXT) RETURNS BIGINT LANGUAGE sql IMMUTABLE
  RETURN hashtextextended('compared ' || host, 0);
