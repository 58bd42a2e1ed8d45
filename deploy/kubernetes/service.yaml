apiVersion: v1
kind: Service
metadata:
  name: levee
spec:
  selector: { app.kubernetes.io/name: levee }
  ports:
    - { name: http, port: 80, targetPort: http }
---
# Headless: the name resolves to every pod, for Prometheus. Never put it behind an ingress.
apiVersion: v1
kind: Service
metadata:
  name: levee-admin
spec:
  clusterIP: None
  selector: { app.kubernetes.io/name: levee }
  ports:
    - { name: admin, port: 8081, targetPort: admin }
