ALTER TABLE host_status
  -- Docker there gives containers a user namespace, which nested labs need.
  ADD COLUMN remaps_users BOOLEAN NOT NULL DEFAULT false,
  -- How many nested or privileged labs it boots at once. 0 where start_slots is the only limit.
  ADD COLUMN cluster_start_slots BIGINT NOT NULL DEFAULT 0;
