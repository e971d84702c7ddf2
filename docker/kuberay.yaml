# A Ray cluster of NVIDIA nodes under the KubeRay operator, and the service beside it.
# Push the images where your cluster can pull them, bring your own PostgreSQL, and then:
#
#   kubectl create secret generic tunery --from-literal=RAY_AUTH_TOKEN=$(openssl rand -hex 32)
#   kubectl create secret generic tunery-db --from-literal=TUNERY_DB=postgresql://USER:PASSWORD@HOST/tunery
#   tunery token create admin --role admin --db postgresql://USER:PASSWORD@HOST/tunery
#   kubectl apply -f docker/kuberay.yaml
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: tunery
spec:
  headGroupSpec:
    # A node with no CPUs gets no work.
    rayStartParams: { num-cpus: "0", include-dashboard: "false" }
    template:
      spec:
        containers:
          - name: head
            image: tunery-service
            envFrom: [{ secretRef: { name: tunery } }]
            env:
              - { name: RAY_AUTH_MODE, value: token }
              - { name: RAY_USAGE_STATS_ENABLED, value: "0" }
            ports: [{ name: gcs-server, containerPort: 6379 }]
            readinessProbe: &head-listens { tcpSocket: { port: 6379 } }
            livenessProbe: { <<: *head-listens, initialDelaySeconds: 60 }
            resources:
              limits: { cpu: "1", memory: 2Gi }
  workerGroupSpecs:
    - groupName: nvidia
      replicas: 2
      minReplicas: 0
      maxReplicas: 64
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: worker
              image: tunery-nvidia
              envFrom: [{ secretRef: { name: tunery } }]
              env:
                - { name: RAY_AUTH_MODE, value: token }
                - { name: RAY_USAGE_STATS_ENABLED, value: "0" }
                - { name: RAY_worker_niceness, value: "0" }
              # The operator's own probes ask an agent that only ray[default] has.
              readinessProbe: &raylet-runs
                exec: { command: [sh, -c, "grep -qsx raylet /proc/[0-9]*/comm"] }
              livenessProbe: { <<: *raylet-runs, initialDelaySeconds: 60 }
              resources:
                limits: { cpu: "16", memory: 32Gi, nvidia.com/gpu: 1 }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tunery-service
spec:
  replicas: 2
  strategy: { type: Recreate } # two versions must not share a database
  selector:
    matchLabels: { app: tunery-service }
  template:
    metadata:
      labels: { app: tunery-service }
    spec:
      terminationGracePeriodSeconds: 45
      containers:
        - name: service
          image: tunery-service
          envFrom: [{ secretRef: { name: tunery } }, { secretRef: { name: tunery-db } }]
          env: [{ name: TUNERY_RAY, value: "tunery-head-svc:6379" }]
          ports: [{ containerPort: 8000 }]
          readinessProbe: { httpGet: { path: /healthz, port: 8000 } }
          resources:
            limits: { cpu: "2", memory: 3Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: tunery-service
spec:
  selector: { app: tunery-service }
  ports: [{ port: 8000 }]
