CREATE TABLE lab_hosts (
  lab_host_id   TEXT PRIMARY KEY,
  display_name  TEXT NOT NULL,
  endpoint      TEXT NOT NULL,  -- the agent's https:// address
  tls_ca_path   TEXT,
  tls_cert_path TEXT,           -- the controller certificate to dial it with
  tls_key_path  TEXT,
  enabled       BOOLEAN NOT NULL DEFAULT true,  -- takes new labs
  created_at    TIMESTAMPTZ NOT NULL DEFAULT now()
);

-- What was last heard of a host. Apart from lab_hosts, which holds only what an operator states.
CREATE TABLE host_status (
  lab_host_id             TEXT PRIMARY KEY REFERENCES lab_hosts ON DELETE CASCADE,
  up_at                   TIMESTAMPTZ,  -- the agent and its Docker last answered
  problem                 TEXT,         -- why it cannot start labs
  agent_version           TEXT,
  firewall_repairs        BIGINT NOT NULL DEFAULT 0,
  last_firewall_repair_at TIMESTAMPTZ
);

-- Agents report every 2 s. This rides out the restart of one, or of a server.
CREATE FUNCTION host_is_up(up_at TIMESTAMPTZ) RETURNS BOOLEAN LANGUAGE sql STABLE
  RETURN COALESCE(up_at > now() - INTERVAL '15 seconds', false);
