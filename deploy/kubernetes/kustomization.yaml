# `kubectl apply -k deploy/kubernetes`. docs/deployment.md says what the cluster must have first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, disruption-budget.yaml, autoscaler.yaml]
images:
  - name: jagrank
    newName: jagrank # where you pushed the image
    newTag: 0.1.0
