apiVersion: apps/v1
kind: Deployment
metadata:
  name: kernq-worker
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1} # there may be no spare GPU
  selector:
    matchLabels: {app.kubernetes.io/name: kernq, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kernq, app.kubernetes.io/component: worker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # SIGTERM drains a worker. Set this above your longest job.
      terminationGracePeriodSeconds: 300
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # A Secret's files belong to root, and kernq takes only a key that no other user can read.
        - name: key
          image: kernq
          command: [install, --mode=600, /secret/worker.key, /keys/worker.key]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: secret, mountPath: /secret, readOnly: true}
            - {name: keys, mountPath: /keys}
      containers:
        - name: worker
          image: kernq
          args: [worker, "--device=cuda:0"]
          env:
            - {name: KERNQ_ENDPOINT, value: "tcp://kernq:7447"}
            - {name: KERNQ_KEY, value: /keys/worker.key}
            - {name: CUDA_CACHE_PATH, value: /tmp/cuda}
          # It holds back a rollout whose GPU or libraries do not work. A worker replaces its own
          # executor when that hangs, so it needs no liveness probe.
          startupProbe:
            exec:
              command: [kernq, doctor, "--device=cuda:0", --dir=/tmp/doctor]
            timeoutSeconds: 60
            failureThreshold: 6
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {nvidia.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: keys, mountPath: /keys, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: secret, secret: {secretName: kernq-worker, defaultMode: 0440}}
        - {name: keys, emptyDir: {medium: Memory}}
        - {name: scratch, emptyDir: {}}
