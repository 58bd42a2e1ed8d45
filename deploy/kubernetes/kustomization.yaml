# Create the Secret first, as docs/operations.md shows, then: kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, disruption-budget.yaml]
labels:
  - pairs: { app.kubernetes.io/name: levee }
    includeSelectors: true
# Its name carries a hash of the file, so a change of config rolls the pods.
configMapGenerator:
  - name: levee
    files: [levee.toml]
images:
  - name: levee
    newName: registry.example.com/levee
    newTag: 0.3.0
