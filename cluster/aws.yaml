# For `ray up`: an on-demand head and up to eight spot GPU workers. Replace each <PLACEHOLDER>; docs/deployment.md
# says with what. This file has been checked against Ray's schema but never launched.
cluster_name: raymorph
auth_mode: token  # `ray up` copies this machine's ~/.ray/auth_token to the nodes
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: <REGION>
  use_internal_ips: true
  cache_stopped_nodes: false  # `ray down` terminates the head, and its disk goes with it

auth:
  ssh_user: ubuntu

docker:
  image: <REGISTRY>/raymorph:<TAG>
  container_name: raymorph
  disable_automatic_runtime_detection: true
  run_options:
    - --ulimit nofile=65536:65536
    - --env AWS_DEFAULT_REGION=<REGION>
    # - --env RAYMORPH_WEIGHTS=s3://<BUCKET>/weights
  worker_run_options:
    - --gpus all

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs the driver and takes no tasks
    node_config:
      InstanceType: m6i.xlarge  # 4 vCPUs, 16 GiB
      IamInstanceProfile: {Name: raymorph-head}
      <<: &every_node
        ImageId: <AMI>  # such as AWS's Deep Learning Base GPU AMI
        SubnetIds: [<PRIVATE_SUBNET>]  # For workers, a subnet in each zone finds more spot capacity.
        # For a node type with no group, Ray makes one that admits SSH from every address.
        SecurityGroupIds: [<SECURITY_GROUP>]
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 150, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {}  # Ray looks up the instance type's CPUs and GPUs
    node_config:
      InstanceType: g5.2xlarge  # one A10G, 8 vCPUs, 32 GiB
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: raymorph-worker}
      <<: *every_node

initialization_commands:
  - aws ecr get-login-password --region <REGION> | docker login --username AWS --password-stdin <REGISTRY>

# The image is complete. Left out, these two would default to commands that run pip.
setup_commands: []
head_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --num-cpus=0 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
