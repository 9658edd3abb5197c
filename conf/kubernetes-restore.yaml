# Restores a backup from standard input to the first node's volume. docs/deployment.md has the procedure.
apiVersion: v1
kind: Pod
metadata:
  name: hutchmq-restore
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: { type: RuntimeDefault }
  containers:
    - name: hutchmq
      # The image of kubernetes.yaml.
      image: registry.example/hutchmq:0.1.0
      args: [restore, "-"]
      stdin: true
      stdinOnce: true
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: { drop: [ALL] }
      volumeMounts:
        - { name: data, mountPath: /var/lib/hutchmq }
  volumes:
    - name: data
      persistentVolumeClaim: { claimName: data-hutchmq-0 }
