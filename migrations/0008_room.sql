CREATE FUNCTION room(memory_mb NUMERIC, milli_cpus NUMERIC, labs NUMERIC) RETURNS JSONB LANGUAGE sql STABLE
  RETURN jsonb_build_object(
    'memory_mb', COALESCE(memory_mb, 0), 'milli_cpus', COALESCE(milli_cpus, 0), 'labs', COALESCE(labs, 0));
