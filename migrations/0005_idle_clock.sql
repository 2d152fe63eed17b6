ALTER TABLE environments
  -- Copies of the template's settings, which the reaper keeps current.
  ADD COLUMN idle_after      INTERVAL,
  ADD COLUMN abandoned_after INTERVAL,
  ADD COLUMN max_lifetime    INTERVAL,
  -- Time since last_active_at in which the student could not have been seen.
  ADD COLUMN outage          INTERVAL NOT NULL DEFAULT '0',
  ADD COLUMN extended_until  TIMESTAMPTZ,
  ADD COLUMN idle_warned     BOOLEAN NOT NULL DEFAULT false;

-- The reaper acts on destroy_at alone, and only this writes it. So it holds whoever changes the row.
CREATE FUNCTION set_destroy_at() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  NEW.destroy_at := CASE WHEN NEW.status NOT IN ('destroying', 'destroyed') THEN LEAST(
    NEW.created_at + NEW.max_lifetime,
    CASE WHEN NEW.status IN ('running', 'error') AND NEW.abandoned_after IS NOT NULL THEN GREATEST(
      COALESCE(NEW.last_active_at, NEW.created_at) + NEW.outage + NEW.abandoned_after,
      NEW.extended_until
    ) END
  ) END;
  RETURN NEW;
END $$;

CREATE TRIGGER set_destroy_at BEFORE INSERT OR UPDATE ON environments
  FOR EACH ROW EXECUTE FUNCTION set_destroy_at();
