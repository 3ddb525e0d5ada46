# Only routers reach workers. Workers reach DNS and public addresses: add your store, sink and mirrors.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: berm-worker, namespace: berm}
spec:
  podSelector: {matchLabels: {app: berm-worker}}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [{podSelector: {matchLabels: {app: berm-router}}}]
      ports: [{port: 7878}]
  egress:
    - to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}}]
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: berm-router, namespace: berm}
spec:
  podSelector: {matchLabels: {app: berm-router}}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 7878}]
  egress:
    - to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}}]
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - to: [{podSelector: {matchLabels: {app: berm-worker}}}]
      ports: [{port: 7878}]
