# Put an Ingress or a Gateway in front, with TLS for the domain and for every name below it.
apiVersion: v1
kind: Service
metadata: {name: berm, namespace: berm}
spec:
  selector: {app: berm-router}
  ports: [{name: http, port: 80, targetPort: http}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: berm-router, namespace: berm}
spec:
  selector: {matchLabels: {app: berm-router}}
  template:
    metadata: {labels: {app: berm-router}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: router
          image: berm
          args: [serve, --router, --workers, "dns:berm-worker.berm.svc.cluster.local.:7878",
                 --listen, "0.0.0.0:7878", --plain, --domain, sb.example.com,
                 --cluster-key, /run/secrets/berm/cluster.key, --keys, /run/secrets/berm/keys.yaml]
          env: [{name: HOME, value: /tmp}]
          ports: [{name: http, containerPort: 7878}]
          readinessProbe: {httpGet: {path: /health, port: http}, periodSeconds: 2}
          # Not /health, which fails while there is no worker.
          livenessProbe: {tcpSocket: {port: http}, periodSeconds: 10}
          # So that the Service has stopped sending to it before it stops listening.
          lifecycle: {preStop: {sleep: {seconds: 5}}}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: secrets, mountPath: /run/secrets/berm, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: secrets, secret: {secretName: berm, defaultMode: 0440}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: berm-router, namespace: berm}
spec:
  minAvailable: 1
  selector: {matchLabels: {app: berm-router}}
