# Workers for servers that you run already. Set the image and the addresses, create the Secret,
# and apply. See docs/how-to/deploying.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: streamapp
data:
  streamapp.toml: |
    [kafka]
    brokers = ["kafka-bootstrap.kafka:9092"]
    partitions = 4

    [worker]
    shutdown_timeout = "20s"

    [postgres]
    url = "postgresql://streamapp@postgres.databases:5432/streamapp"
    password_file = "/run/secrets/streamapp/postgres-password"

    [nats]
    url = "nats://nats.messaging:4222"

    [rabbitmq]
    url = "amqp://streamapp@rabbitmq.messaging:5672/"
    password_file = "/run/secrets/streamapp/rabbitmq-password"

    [console]
    allowed_hosts = ["streamapp"]  # add your Ingress's host name

    [console.users.admin]
    password_file = "/run/secrets/streamapp/console-password"

    [log]
    format = "json"

    [pipelines.telegrams]
    subject = "telegram.serial"
    publish_subject = "telegram.json"

    [pipelines.alarms]
    exchange = "dashboard.notifications"
    queue = "streamapp.alarms"
---
apiVersion: v1
kind: Service
metadata:
  name: streamapp
spec:
  selector: {app.kubernetes.io/name: streamapp}
  # An outage makes every pod unready at once, which is when the console is needed.
  publishNotReadyAddresses: true
  ports:
    - {name: http, port: 6066, targetPort: http}
---
# An address for each pod, for Prometheus.
apiVersion: v1
kind: Service
metadata:
  name: streamapp-workers
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: streamapp}
  publishNotReadyAddresses: true
  ports:
    - {name: http, port: 6066, targetPort: http}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: streamapp
spec:
  serviceName: streamapp-workers
  replicas: 2  # at most kafka.partitions
  # Otherwise one unready pod would keep the later ones from starting.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: streamapp}
  template:
    metadata:
      labels: {app.kubernetes.io/name: streamapp}
    spec:
      terminationGracePeriodSeconds: 30  # above worker.shutdown_timeout
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: streamapp}
      containers:
        - name: worker
          image: registry.example.org/streamapp:0.1.0
          ports:
            - {name: http, containerPort: 6066}
          # The pages are served before any server is reached or any table restored.
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5  # above monitoring.health_timeout
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # The table's local copy, and the journal that finds a message which kills workers.
            - {name: data, mountPath: /var/lib/streamapp}
            - {name: settings, mountPath: /etc/streamapp, readOnly: true}
            - {name: secrets, mountPath: /run/secrets/streamapp, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: settings
          configMap: {name: streamapp}
        - name: secrets
          secret:
            secretName: streamapp
            items:
              - {key: postgres-password, path: postgres-password}
              - {key: rabbitmq-password, path: rabbitmq-password}
              - {key: console-password, path: console-password}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: streamapp
spec:
  maxUnavailable: 1
  # Otherwise a database outage would block every node drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: streamapp}
