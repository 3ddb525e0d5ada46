apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: berm-worker, namespace: berm}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: berm-worker}
  minReplicas: 3
  maxReplicas: 100
  metrics:
    - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 60}}}
    - {type: Resource, resource: {name: memory, target: {type: Utilization, averageUtilization: 70}}}
  behavior:
    # Draining a worker ends its sandboxes' processes, so it shrinks slowly.
    scaleDown:
      stabilizationWindowSeconds: 1800
      policies: [{type: Pods, value: 1, periodSeconds: 600}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: berm-router, namespace: berm}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: berm-router}
  minReplicas: 2
  maxReplicas: 40
  metrics:
    - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 60}}}
