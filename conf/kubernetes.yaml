# A cluster of three nodes, in any namespace. docs/deployment.md has the commands that create the Secret and form it.

# For clients. It routes only to nodes that have caught up with a leader.
apiVersion: v1
kind: Service
metadata:
  name: hutchmq
spec:
  selector:
    app.kubernetes.io/name: hutchmq
  ports:
    - { name: amqp, port: 5672, targetPort: amqp }
    - { name: native, port: 8085, targetPort: native }
    - { name: http, port: 15672, targetPort: http }
---
# Gives each pod a DNS name.
apiVersion: v1
kind: Service
metadata:
  name: hutchmq-nodes
spec:
  clusterIP: None
  # A node becomes ready only after it has reached its peers.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: hutchmq
  ports:
    - { name: cluster, port: 8087, targetPort: cluster }
    - { name: metrics, port: 15692, targetPort: metrics }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hutchmq
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: hutchmq
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: hutchmq
spec:
  serviceName: hutchmq-nodes
  replicas: 3
  # The first pod cannot become ready alone. Updates still replace one pod at a time.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: hutchmq
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hutchmq
    spec:
      automountServiceAccountToken: false
      # The variables of a Service named hutchmq would have the prefix of the broker's settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      affinity:
        podAntiAffinity:
          # Two nodes on one machine would fail together.
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: hutchmq
      containers:
        - name: hutchmq
          # Replace it with the name under which you pushed the image of conf/Dockerfile.
          image: registry.example/hutchmq:0.1.0
          env:
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - name: HUTCHMQ_CLUSTER_LISTEN
              value: 0.0.0.0:8087
            - name: HUTCHMQ_CLUSTER_ADVERTISE
              value: $(POD_NAME).hutchmq-nodes:8087
            - name: HUTCHMQ_CLUSTER_PEERS
              value: hutchmq-0.hutchmq-nodes:8087,hutchmq-1.hutchmq-nodes:8087,hutchmq-2.hutchmq-nodes:8087
            - name: HUTCHMQ_CLUSTER_SECRET_FILE
              value: /etc/hutchmq/secrets/cluster-secret
            - name: HUTCHMQ_FIRST_USER
              value: admin
            - name: HUTCHMQ_FIRST_PASSWORD_FILE
              value: /etc/hutchmq/secrets/admin-password
            - name: HUTCHMQ_METRICS_LISTEN
              value: 0.0.0.0:15692
            # For commands in `kubectl exec`.
            - name: HUTCHMQ_URL
              valueFrom: { secretKeyRef: { name: hutchmq, key: url, optional: true } }
          ports:
            - { name: amqp, containerPort: 5672 }
            - { name: native, containerPort: 8085 }
            - { name: cluster, containerPort: 8087 }
            - { name: http, containerPort: 15672 }
            - { name: metrics, containerPort: 15692 }
          # The probes use the metrics port, whose connection limit is separate from the API's.
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            # memory_limit is 40% of the limit.
            requests: { cpu: 500m, memory: 1Gi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/hutchmq }
            - { name: secrets, mountPath: /etc/hutchmq/secrets, readOnly: true }
      volumes:
        - name: secrets
          secret: { secretName: hutchmq }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
