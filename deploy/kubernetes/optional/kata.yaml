# Puts each worker in a virtual machine. Apply it, and set runtimeClassName in workers.yaml.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: berm}
handler: kata
