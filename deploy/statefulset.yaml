# ordercast keygen group.key && kubectl create secret generic ordercast --from-file=group.key
# kubectl apply -f statefulset.yaml
# kubectl exec ordercast-0 -- ordercast init 127.0.0.1:7001 --expect 3
apiVersion: v1
kind: Service
metadata: {name: ordercast}
spec:
  clusterIP: None
  # No member is ready before the members have found each other.
  publishNotReadyAddresses: true
  selector: {app: ordercast}
  ports: [{name: group, port: 7001}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: ordercast}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: ordercast}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: ordercast}
spec:
  serviceName: ordercast
  replicas: 3
  # After a full stop the first member cannot be ready alone. Updates still go one at a time.
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: ordercast}}
  template:
    metadata: {labels: {app: ordercast}}
    spec:
      # Kubernetes would otherwise set variables of its own that start with ORDERCAST_.
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app: ordercast}}
      containers:
        - name: member
          image: ordercast
          imagePullPolicy: IfNotPresent
          args: [node, --order=consensus, "--join=ordercast:7001", "--listen=0.0.0.0:7001", --quiet]
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: ORDERCAST_ADVERTISE, value: "$(POD).ordercast:7001"}
            - {name: ORDERCAST_DATA_DIR, value: /data/member}
            - {name: ORDERCAST_KEY_FILE, value: /key/group.key}
            # For the application, which is another container of this pod.
            - {name: ORDERCAST_HTTP, value: "127.0.0.1:8080"}
            - {name: ORDERCAST_METRICS, value: "0.0.0.0:9090"}
          readinessProbe: {httpGet: {path: /ready, port: 9090}, periodSeconds: 2}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: key, mountPath: /key, readOnly: true}
      volumes:
        - {name: key, secret: {secretName: ordercast, defaultMode: 288}} # 0440
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 10Gi}}}
