# For the routers. A worker needs kernel features that gVisor lacks; it has berm's gvisor tier instead.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: berm-router}
handler: runsc
