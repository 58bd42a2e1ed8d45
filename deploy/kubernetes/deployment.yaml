apiVersion: apps/v1
kind: Deployment
metadata:
  name: levee
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app.kubernetes.io/name: levee }
  template:
    metadata:
      labels: { app.kubernetes.io/name: levee }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8081"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The preStop pause and server.drain, with some to spare.
      terminationGracePeriodSeconds: 20
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: levee }
      containers:
        - name: levee
          image: levee
          ports:
            - { name: http, containerPort: 8080 }
            - { name: admin, containerPort: 8081 }
          env:
            # With no CPU limit the default is a worker for each of the node's cores.
            - { name: LEVEE_SERVER__WORKERS, value: "2" }
          envFrom:
            - secretRef: { name: levee }
          volumeMounts:
            - { name: config, mountPath: /etc/levee, readOnly: true }
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            # The worst case for levee.toml: see Sizing in docs/operations.md.
            limits: { memory: 1280Mi }
          # Not /readyz, or a pod that waits for Postgres would be killed.
          startupProbe:
            httpGet: { path: /livez, port: admin }
            periodSeconds: 1
            failureThreshold: 30
          # Not /freshz, or an outage of Postgres would leave the Service with no pod.
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /livez, port: admin }
            timeoutSeconds: 3
          lifecycle:
            # Proxies learn of a pod's removal some time after it is told to stop.
            preStop:
              sleep: { seconds: 5 }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      volumes:
        - name: config
          configMap: { name: levee }
