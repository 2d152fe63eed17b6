# Reloaded when it changes. docs/configuration.md lists every key.
reaper_interval: 60s
default_template: standin

templates:
  # A small stand-in for the real lab image, built from this machine's files.
  standin:
    image: rootnode-standin:latest
    cpus: 1
    memory_mb: 256
    reserve_memory_mb: 16
    pids: 512
    storage_mb: 1024
    health: { path: /api/health, contains: is running }
    startup_budget: 1m
    ignore_activity: [/api/scenarios/*/time]
    keep: [/data]
    keep_opened_late: true
    # warm: 5
    # env: { BOOT_DELAY_MS: 30000 } # boots as slowly as the real one
