# NOT RUN: this file has never been applied to a cluster. It needs the KubeRay operator, the image of
# deploy/Dockerfile in your registry, and a volume claim called armkit-runs.
#   kubectl apply -f deploy/rayjob.yaml
# KubeRay submits through Ray's dashboard server, so here that server runs, with its cloud detection.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: armkit
spec:
  entrypoint: >-
    armkit train rlbench.task=take_lid_off_saucepan
    framework.workers=ray framework.ray_address=auto framework.train_envs=14 framework.eval_envs=2
    framework.logdir=/runs framework.start_seed=0 framework.resume=true
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    # Ray starts no head without a token. KubeRay 1.6 or later makes one and gives it to every pod.
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams:
        # The head's cores are the learner's.
        num-cpus: "0"
        disable-usage-stats: "true"
      template:
        spec:
          containers:
            - name: learner
              image: armkit
              resources:
                limits: {cpu: 4, memory: 32Gi, nvidia.com/gpu: 1}
              volumeMounts:
                - {name: runs, mountPath: /runs}
          volumes:
            - name: runs
              persistentVolumeClaim: {claimName: armkit-runs}
    workerGroupSpecs:
      - groupName: simulators
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: simulators
                image: armkit
                resources:
                  limits: {cpu: 4, memory: 8Gi}
