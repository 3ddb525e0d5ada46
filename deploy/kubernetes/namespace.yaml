apiVersion: v1
kind: Namespace
metadata:
  name: berm
  labels:
    # A worker is not privileged, but it needs the system calls that the baseline level filters.
    pod-security.kubernetes.io/enforce: privileged
