CREATE TYPE key_role AS ENUM ('read', 'manage', 'admin');

CREATE TABLE api_keys (
  name       TEXT PRIMARY KEY,
  role       key_role NOT NULL,
  created_at TIMESTAMPTZ NOT NULL DEFAULT now()
);

-- A key has one secret with no end, and earlier ones while a rotation overlaps.
CREATE TABLE api_key_secrets (
  digest     BYTEA PRIMARY KEY,  -- SHA-256. A secret is 256 random bits, so it needs no stretching
  name       TEXT NOT NULL REFERENCES api_keys ON DELETE CASCADE,
  created_at TIMESTAMPTZ NOT NULL DEFAULT now(),
  expires_at TIMESTAMPTZ
);
