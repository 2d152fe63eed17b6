# The program comes from the lab's own files, since unpacking it is slow under emulation.
apiVersion: apps/v1
kind: Deployment
metadata: { name: coredns, namespace: kube-system }
spec:
  selector: { matchLabels: { app: coredns } }
  template:
    metadata: { labels: { app: coredns } }
    spec:
      dnsPolicy: Default
      containers:
        - name: coredns
          image: rancher/mirrored-pause:3.6
          command: [chroot, /lab, /usr/local/bin/coredns, -conf, /var/lib/cluster/Corefile]
          volumeMounts: [{ name: lab, mountPath: /lab }]
          readinessProbe: { httpGet: { path: /ready, port: 8181 }, periodSeconds: 3, timeoutSeconds: 20 }
      volumes: [{ name: lab, hostPath: { path: / } }]
---
apiVersion: v1
kind: Service
metadata: { name: kube-dns, namespace: kube-system }
spec:
  clusterIP: 10.43.0.10
  selector: { app: coredns }
  ports: [{ name: dns, port: 53, protocol: UDP }]
