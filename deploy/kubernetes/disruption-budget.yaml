apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: levee
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: levee }
