-- How a gateway, or a server without the CA's key, reaches a server that has it. Nothing here is
-- secret or believed: a request carries its own proof, and its asker validates the answer.
CREATE TABLE certificate_requests (
  digest      BYTEA PRIMARY KEY,
  certificate BYTEA NOT NULL,
  request     BYTEA NOT NULL,
  proof       BYTEA NOT NULL,
  asked_at    TIMESTAMPTZ NOT NULL DEFAULT now(),
  granted     TEXT,
  refusal     TEXT,
  CHECK (length(certificate) + length(request) + length(proof) <= 16384)
);

-- Files a request, or hands over its answer and forgets it. The newest 64 are kept, which bounds
-- what a stolen role can make the table hold and the servers verify.
CREATE FUNCTION gateway_renew(held BYTEA, wanted BYTEA, signature BYTEA)
RETURNS TABLE (granted TEXT, refusal TEXT)
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
  INSERT INTO certificate_requests VALUES (sha256(held || wanted || signature), held, wanted, signature)
  ON CONFLICT DO NOTHING;
  DELETE FROM certificate_requests WHERE digest IN (
    SELECT digest FROM certificate_requests ORDER BY asked_at DESC OFFSET 64);
  DELETE FROM certificate_requests r
  WHERE r.digest = sha256(held || wanted || signature) AND COALESCE(r.granted, r.refusal) IS NOT NULL
  RETURNING r.granted, r.refusal;
END;

REVOKE ALL ON FUNCTION gateway_renew FROM PUBLIC;
