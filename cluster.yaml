# A shiftsweep cluster on AWS: a CPU head that runs no trials, and GPU workers that scale from zero.
# Create clusters/aws-stack.yaml first, and fill in the four values marked FILL IN. See docs/cluster.md.
# After a change, stop the sweeps and run `ray up` again. With --no-restart, later workers would get the old setup.
cluster_name: shiftsweep
max_workers: 8
upscaling_speed: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  # A stopped node would keep its disk, and its bill.
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    max_workers: 0
    # Any change here replaces the head, even one to a value that the workers share.
    node_config:
      InstanceType: m6i.xlarge
      ImageId: &image FILL_IN_IMAGE_ID # FILL IN: an Ubuntu image with NVIDIA driver 580 or newer
      # Without a group of its own, Ray opens SSH to the world.
      SecurityGroupIds: &groups [FILL_IN_SECURITY_GROUP] # FILL IN: the stack's SecurityGroup
      SubnetIds: &subnets [FILL_IN_SUBNET] # FILL IN: public subnets of the stack's VPC
      # Without a role of its own, Ray gives the head all of EC2 and S3.
      IamInstanceProfile: {Name: shiftsweep-head}
      MetadataOptions: &metadata {HttpTokens: required}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
  gpu_worker:
    resources: {CPU: 4, GPU: 1}
    min_workers: 0
    max_workers: 8
    node_config:
      InstanceType: g5.xlarge
      # Remove this line for on-demand workers. A trial on a reclaimed one goes on from its checkpoint.
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      SecurityGroupIds: *groups
      SubnetIds: *subnets
      IamInstanceProfile: {Name: shiftsweep-worker}
      MetadataOptions: *metadata
      BlockDeviceMappings: *disk

# Make the token once with `ray get-auth-token --generate`.
file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

# shiftsweep itself is not installed: each job brings the submitter's copy.
setup_commands:
  - echo 'export SHIFTSWEEP_STORAGE=s3://FILL_IN_BUCKET/runs' > ~/.shiftsweep-env # FILL IN: the stack's Bucket
  - echo 'export PATH=$HOME/shiftsweep-venv/bin:$PATH RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0' >> ~/.shiftsweep-env
  - grep -q shiftsweep-env ~/.bashrc || echo '. ~/.shiftsweep-env' >> ~/.bashrc
  - chmod 600 ~/.ray/auth_token
  - test -x ~/.local/bin/uv || curl -LsSf https://astral.sh/uv/install.sh | sh
  - test -d ~/shiftsweep-venv || ~/.local/bin/uv venv --python 3.11.7 ~/shiftsweep-venv
  - >-
    ~/.local/bin/uv pip install --python ~/shiftsweep-venv/bin/python
    'ray[default,tune]==2.61.0' torch==2.14.1 torchvision==0.29.1
    numba==0.68.1 numpy==2.4.6 optuna==5.1.0 pandas==3.1.2 pyarrow==27.0.0 safetensors==0.8.0 scikit-learn==1.9.1
    boto3 click cloudpickle filelock fsspec jinja2 matplotlib nbformat pillow psutil pydantic python-calamine requests rich
    huggingface-hub noto-cjk-sans-otc nvidia-ml-py plotly scipy starlette threadpoolctl timm uvicorn
    beautifulsoup4 cmaes markupsafe pyreadstat ruamel.yaml tenacity
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - . ~/.shiftsweep-env; ray stop
  - >-
    . ~/.shiftsweep-env; ulimit -n 65536;
    ray start --head --port=6379 --num-cpus=0 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - . ~/.shiftsweep-env; ray stop
  - . ~/.shiftsweep-env; ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
