apiVersion: v1
kind: Service
metadata:
  name: kernq
  labels: {app.kubernetes.io/name: kernq, app.kubernetes.io/component: broker}
spec:
  selector: {app.kubernetes.io/name: kernq, app.kubernetes.io/component: broker}
  ports:
    - {name: queue, port: 7447}
    - {name: metrics, port: 9464}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: kernq-broker
spec:
  serviceName: kernq
  replicas: 1 # a second one would be another queue
  selector:
    matchLabels: {app.kubernetes.io/name: kernq, app.kubernetes.io/component: broker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kernq, app.kubernetes.io/component: broker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch # or each mount would open broker.key to the group
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: broker
          image: kernq
          args: [broker, "--listen=tcp://*:7447", "--http=0.0.0.0:9464"]
          env:
            # The volume's root is not ours alone, so the folder is one below it.
            - {name: KERNQ_DIR, value: /var/lib/kernq/queue}
          ports:
            - {name: queue, containerPort: 7447}
            - {name: metrics, containerPort: 9464}
          # Not /health: it fails while there is no worker, and workers need the Service.
          startupProbe:
            httpGet: {path: /metrics, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 3
            failureThreshold: 1800 # rebuilding the index reads the whole journal
          readinessProbe:
            httpGet: {path: /metrics, port: metrics}
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
            timeoutSeconds: 3
            failureThreshold: 12
          resources:
            requests: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: journal, mountPath: /var/lib/kernq}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: scratch, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: journal
      spec:
        accessModes: [ReadWriteOnce] # block storage: the broker refuses NFS
        resources:
          requests: {storage: 100Gi}
