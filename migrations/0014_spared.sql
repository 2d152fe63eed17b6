-- The reaper leaves the environment alone until then, whatever its destroy_at. It is set when a
-- student gets back a lab whose work could not be saved.
ALTER TABLE environments ADD COLUMN spared_until TIMESTAMPTZ;
