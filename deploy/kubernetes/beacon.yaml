# A beacon on every node, so that each node's clock is measured whatever runs on it.
# docs/probes.md creates the Secret that it needs.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: causaltrace-beacon
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: causaltrace-beacon}
  template:
    metadata:
      labels: {app.kubernetes.io/name: causaltrace-beacon}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - operator: Exists
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: beacon
          image: causaltrace:0.1.0
          command: [causaltrace, beacon]
          args: [--endpoint, "http://causaltrace:4318"]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: OTEL_RESOURCE_ATTRIBUTES, value: "k8s.node.name=$(NODE_NAME)"}
            - name: CAUSALTRACE_TOKEN
              valueFrom: {secretKeyRef: {name: causaltrace, key: CAUSALTRACE_WRITE_TOKEN}}
          resources:
            requests: {cpu: 5m, memory: 48Mi}
            limits: {memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
