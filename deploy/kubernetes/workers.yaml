apiVersion: v1
kind: Service
metadata: {name: berm-worker, namespace: berm}
spec:
  clusterIP: None
  selector: {app: berm-worker}
  ports: [{name: cluster, port: 7878}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: berm-worker, namespace: berm}
spec:
  selector: {matchLabels: {app: berm-worker}}
  strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  template:
    metadata: {labels: {app: berm-worker}}
    spec:
      # runtimeClassName: berm  # see optional/
      automountServiceAccountToken: false
      enableServiceLinks: false
      hostUsers: false
      # For storing its sandboxes.
      terminationGracePeriodSeconds: 300
      securityContext: {runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app: berm-worker}}
      containers:
        - name: worker
          image: berm
          args: [serve, --listen, "0.0.0.0:7878", --tier, gvisor, --domain, sb.example.com,
                 --cluster-key, /run/secrets/berm/cluster.key, --keys, /run/secrets/berm/keys.yaml,
                 --store, "https://s3.example.com/berm", --drain, 5s]
          env: [{name: HOME, value: /var/lib/berm}]
          envFrom: [{secretRef: {name: berm-env}}]
          ports: [{name: cluster, containerPort: 7878}]
          readinessProbe: {httpGet: {path: /health, port: cluster}, periodSeconds: 2}
          # Not /health, which fails while it drains.
          livenessProbe: {tcpSocket: {port: cluster}, periodSeconds: 10}
          startupProbe: {tcpSocket: {port: cluster}, periodSeconds: 2, failureThreshold: 60}
          resources:
            requests: {cpu: "4", memory: 16Gi, ephemeral-storage: 100Gi}
            limits: {memory: 16Gi}
          # berm makes user namespaces and mounts a /proc in them. The runtime's defaults forbid both.
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            procMount: Unmasked
            seccompProfile: {type: Unconfined}
            appArmorProfile: {type: Unconfined}
          volumeMounts:
            - {name: state, mountPath: /var/lib/berm}
            - {name: tmp, mountPath: /tmp}
            - {name: secrets, mountPath: /run/secrets/berm, readOnly: true}
      volumes:
        # The container's own root is an overlay, which cannot hold the upper layer of another.
        - {name: state, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: secrets, secret: {secretName: berm, defaultMode: 0440}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: berm-worker, namespace: berm}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: berm-worker}}
