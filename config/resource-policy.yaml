# Reloaded when it changes. A bad edit keeps the last good policy; GET /health says what is wrong.
# docs/configuration.md lists every key.
reaper_interval: 60s
default_template: k8s

templates:
  k8s:
    image: rootnode-academy:1.4.0
    nested: true # every capability, in a user namespace; only hosts that remap users run it
    hostname: k8s-lab
    cpus: 2
    memory_mb: 4096
    # reserve_memory_mb: 1536 # what a lab counts for in placement; by default all of memory_mb
    pids: 4096
    storage_mb: 10240
    port: 80
    # This page always calls the cluster ready. Only the line that it quotes from kubectl is true.
    health: { path: /api/health, contains: is running }
    # The health page passes before any pod can run, so a first start also waits for CoreDNS.
    ready_command:
      [k3s, kubectl, --namespace=kube-system, rollout, status, deployment/coredns, --timeout=20s]
    # For `platform-server doctor --canary`: a pod runs, resolves a Service, and its log is read.
    canary_command:
      - sh
      - -ec
      - |
        k3s kubectl run canary --image=busybox:1.36 --restart=Never -- nslookup kubernetes.default.svc.cluster.local
        k3s kubectl wait pod/canary --for='jsonpath={.status.phase}=Succeeded' --timeout=5m
        k3s kubectl logs canary | grep 'Name:.*kubernetes.default.svc.cluster.local'
    startup_budget: 10m
    teardown_budget: 30s
    stop_grace: 10s
    idle_after: 30m
    abandoned_after: 2h
    # An open tab posts this every 10 s. It also polls the health path, which never counts.
    ignore_activity: [/api/scenarios/*/time]
    warm: 2 # raise it to the class's size before they arrive
    # The image opens /data/progress.db on first use, so it can go into a lab that has booted.
    keep: [/data]
    keep_opened_late: true
    # Docker's resolver is on loopback, for which k3s would give pods 8.8.8.8.
    env:
      K3S_RESOLV_CONF: /etc/rootnode/resolv.conf
    files:
      /etc/rootnode/resolv.conf: |
        nameserver ${GATEWAY_ADDRESS}
      # k3s reads this from 1.32 on. The disk that its kubelet sees is the host's, which the agent
      # looks after, so a classmate's files are no reason to evict pods or delete images.
      /var/lib/rancher/k3s/agent/etc/kubelet.conf.d/50-rootnode.conf: |
        apiVersion: kubelet.config.k8s.io/v1beta1
        kind: KubeletConfiguration
        featureGates: { KubeletInUserNamespace: true }
        evictionHard: { nodefs.available: 0%, imagefs.available: 0% }
        imageGCHighThresholdPercent: 100
