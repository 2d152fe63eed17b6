-- What the live labs of each kind take of each host, so that placing one lab need not read them all.
-- A host's rows add up to the truth in every snapshot. A change appends its difference, and so waits
-- for no other change; the servers merge the rows as they go.
CREATE TABLE host_load (
  lab_host_id TEXT NOT NULL,
  stays       BOOLEAN NOT NULL,
  admitted    BOOLEAN NOT NULL,
  warm        BOOLEAN NOT NULL,
  starting    BOOLEAN NOT NULL,

  labs       BIGINT NOT NULL,
  memory_mb  BIGINT NOT NULL,
  milli_cpus BIGINT NOT NULL
);

CREATE FUNCTION count_lab() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
  INSERT INTO host_load
  SELECT lab_host_id, goal <> 'absent', admitted, goal = 'running' AND environment_id IS NULL,
         goal = 'running' AND ready_generation < generation,
         sum(sign), sum(sign * memory_mb), sum(sign * milli_cpus)
  FROM (SELECT -1 AS sign, OLD.* WHERE TG_OP <> 'INSERT'
        UNION ALL SELECT 1, NEW.* WHERE TG_OP <> 'DELETE') lab
  WHERE released_at IS NULL
  GROUP BY 1, 2, 3, 4, 5 HAVING (sum(sign), sum(sign * memory_mb), sum(sign * milli_cpus)) <> (0, 0, 0);
  RETURN NULL;
END $$;

CREATE TRIGGER count_lab
  AFTER INSERT OR DELETE
     OR UPDATE OF lab_host_id, spec, admitted, environment_id, goal, generation, ready_generation, released_at
  ON labs FOR EACH ROW EXECUTE FUNCTION count_lab();

CREATE FUNCTION room(memory_mb NUMERIC, milli_cpus NUMERIC, labs NUMERIC) RETURNS JSONB LANGUAGE sql STABLE
  RETURN jsonb_build_object(
    'memory_mb', COALESCE(memory_mb, 0), 'milli_cpus', COALESCE(milli_cpus, 0), 'labs', COALESCE(labs, 0));
