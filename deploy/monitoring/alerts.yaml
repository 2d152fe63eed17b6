# Prometheus alert rules. They take one Prometheus to watch one installation, in jobs whose names
# start with "rootnode". Every server reports the whole fleet, so those series are merged with max.
groups:
  - name: rootnode
    rules:
      - alert: RootNodeProcessDown
        expr: up{job=~"rootnode.*"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} on {{ $labels.instance }} does not answer"
          description: "Read its log, and start it."
      - alert: RootNodeDatabaseDown
        expr: rootnode_database_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot read PostgreSQL"
          description: "Labs keep running, but nothing can be created or opened. Run platform-server doctor."
      - alert: RootNodeNotReady
        expr: rootnode_ready == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} on {{ $labels.instance }} is not ready"
          description: "Its /readyz says why."
      - alert: RootNodeHostDown
        # A host that is disabled and empty may be switched off.
        expr: |
          max by (host) (rootnode_host_up) == 0
          and on (host) max by (host) (rootnode_host_reserved{resource="labs"} + ignoring (resource) rootnode_host_enabled) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The lab host {{ $labels.host }} does not answer"
          description: "rootnode hosts shows the last error. A reset moves a student to another host."
      - alert: RootNodeHostUnusable
        expr: max by (host) (rootnode_host_usable) == 0 and on (host) (rootnode_host_up == 1 and rootnode_host_enabled == 1)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The lab host {{ $labels.host }} cannot start labs"
          description: "rootnode hosts names the problem, such as a full disk."
      - alert: RootNodeCertificateExpiring
        expr: rootnode_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.certificate }} certificate on {{ $labels.instance }} ends within a week, or cannot be read"
          description: "Replace it, or find out from the log why it was not renewed."
      - alert: RootNodeCertificateAboutToExpire
        expr: rootnode_certificate_expiry_timestamp_seconds - time() < 86400
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The {{ $labels.certificate }} certificate on {{ $labels.instance }} ends within a day, or cannot be read"
          description: "Replace it now."
      - alert: RootNodePoolFailing
        expr: max by (template) (rootnode_pool_failures) >= 3
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Warm labs of {{ $labels.template }} keep failing"
          description: "rootnode pools has the last error. Students who start this template will meet it too."
      - alert: RootNodeFleetNearlyFull
        expr: |
          sum by (resource) (max by (host, resource) (rootnode_host_reserved - rootnode_host_warm) and on (host) rootnode_host_usable == 1)
          /
          sum by (resource) (max by (host, resource) (rootnode_host_capacity) and on (host) rootnode_host_usable == 1)
          > 0.9
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Students hold over 90% of the fleet, by {{ $labels.resource }}"
          description: "Add a host, or end environments."
      - alert: RootNodeFleetFull
        expr: max by (template) (rootnode_template_room_labs) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "No further lab of {{ $labels.template }} fits"
          description: "Creates are being refused. Add a host, or end environments."
      - alert: RootNodeSavesFailed
        expr: max(rootnode_environments_unsaved) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "The work of {{ $value }} students could not be saved"
          description: "Their labs are kept, stopped. Look for SAVE_FAILED in rootnode env list."
      - alert: RootNodeLabsBlocked
        expr: max by (host) (rootnode_host_blocked_labs) > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.host }} cannot stop, save or remove {{ $value }} labs"
          description: "Their students wait, and their room is not freed. rootnode hosts gives the cause."
      - alert: RootNodeLabsFailing
        expr: |
          max(rootnode_environments{status="error"}) > 2
          and max(rootnode_environments{status="error"}) > 0.1 * sum(max by (status) (rootnode_environments))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} environments have failed"
          description: "rootnode env list --status error lists them, and rootnode env show gives the reason."
      - alert: RootNodeOrphans
        expr: max by (host) (rootnode_host_orphans) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.host }} has {{ $value }} labs that no environment owns"
          description: "They hold room until you remove them. See rootnode orphans."
      - alert: RootNodeFirewallRepaired
        expr: max by (host) (increase(rootnode_host_firewall_repairs_total[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Something changed the firewall of {{ $labels.host }}"
          description: "The agent put it back. Look for a firewall service that reloads, or a student who has broken out."
      - alert: RootNodePolicyInvalid
        expr: rootnode_policy_valid == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "resource-policy.yaml on {{ $labels.instance }} has an error"
          description: "The last good policy is in force, and a restart would fail. GET /health names the line."
      - alert: RootNodeApiErrors
        expr: sum(rate(rootnode_api_requests_total{status=~"5.."}[10m])) / sum(rate(rootnode_api_requests_total[10m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over 5% of API requests fail"
          description: "The log has a line for each, with its route and request id."
