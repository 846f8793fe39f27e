apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - broker.yaml
  - workers.yaml
images:
  # Add `newName` with the registry to which you pushed tools/deploy/Dockerfile's image.
  - name: kernq
    newTag: 0.1.0
