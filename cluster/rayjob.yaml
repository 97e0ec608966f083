# For `kubectl apply`, with KubeRay 1.5.1 or later: one job on a cluster of its own, with an on-demand head and up to
# eight spot GPU workers. Replace each <PLACEHOLDER>; docs/deployment.md says with what. The node labels are those of
# EKS managed node groups. This file has been checked against KubeRay's schema but never launched.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: raymorph-generate
spec:
  entrypoint: python jobs/generate.py s3://<BUCKET>/ws --workers 8 --gpus-per-worker 1
  backoffLimit: 2  # a retry gets a new cluster and resumes from the workspace
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions:  # KubeRay 1.5.0 lacks this.
      mode: token  # the operator generates the token and keeps it in a Secret
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 300
      securityContext: &unprivileged
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"  # it runs the driver and takes no tasks
      template:
        spec:
          # The operator lets this account scale the cluster, so the workers have another.
          serviceAccountName: raymorph-head
          nodeSelector: {eks.amazonaws.com/capacityType: ON_DEMAND}
          restartPolicy: Never
          containers:
            - name: head
              image: &image <REGISTRY>/raymorph:<TAG>
              env: &env
                - {name: AWS_DEFAULT_REGION, value: <REGION>}
                # - {name: RAYMORPH_WEIGHTS, value: "s3://<BUCKET>/weights"}
              securityContext: *unprivileged
              resources:
                limits: {cpu: 3, memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: raymorph-worker
            nodeSelector: {eks.amazonaws.com/capacityType: SPOT}
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            restartPolicy: Never
            containers:
              - name: worker
                image: *image
                env: *env
                securityContext: *unprivileged
                resources:
                  limits: {cpu: 7, memory: 26Gi, nvidia.com/gpu: 1}  # a g5.2xlarge, less the node's own needs
