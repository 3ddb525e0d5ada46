# docs/deploying.md says what the Secrets berm and berm-env must hold.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, workers.yaml, routers.yaml, network-policy.yaml, autoscaling.yaml]
images:
  - {name: berm, newName: registry.example.com/berm, newTag: latest}
