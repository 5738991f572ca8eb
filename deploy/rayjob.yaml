# One run on a cluster that KubeRay makes for it. Set the image, the addresses and the Secret: see docs/cluster.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: crossteach
spec:
  entrypoint: >-
    crossteach train --workers 4
    --source s3://crossteach/data/source --target s3://crossteach/data/target --out s3://crossteach/runs/first
  runtimeEnvYAML: |
    env_vars:
      RAY_JOB_STOP_WAIT_TIME_S: "120"
  backoffLimit: 3 # if the head is lost, a new cluster resumes from the newest checkpoint
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          securityContext: {runAsNonRoot: true}
          containers:
            - name: head
              image: crossteach:cuda
              envFrom: [{secretRef: {name: crossteach}}]
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            securityContext: {runAsNonRoot: true}
            containers:
              - name: worker
                image: crossteach:cuda
                envFrom: [{secretRef: {name: crossteach}}]
                resources:
                  limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
                  requests: {ephemeral-storage: 60Gi} # for the node's cache of shards
