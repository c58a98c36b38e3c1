# A shiftsweep cluster on your own machines, over SSH. Fill in the values marked FILL IN. See docs/cluster.md.
# Ray's traffic is not encrypted, so the machines must be on a network that you trust.
cluster_name: shiftsweep-lab

provider:
  type: local
  head_ip: FILL_IN_HEAD # FILL IN: the head's address, as the workers know it
  worker_ips: [FILL_IN_WORKERS] # FILL IN

auth:
  ssh_user: FILL_IN_USER # FILL IN: the same on every machine
  # Ray copies this key to the head, so make one for this cluster alone.
  ssh_private_key: ~/.ssh/shiftsweep

# Make the token once with `ray get-auth-token --generate`.
file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

# shiftsweep itself is not installed: each job brings the submitter's copy.
setup_commands:
  - echo 'export SHIFTSWEEP_STORAGE=FILL_IN_STORAGE' > ~/.shiftsweep-env # FILL IN: a folder on NFS, or s3://BUCKET/runs
  - echo 'export PATH=$HOME/shiftsweep-venv/bin:$PATH RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0' >> ~/.shiftsweep-env
  - echo 'test ! -f ~/.shiftsweep-site || { set -a; . ~/.shiftsweep-site; set +a; }' >> ~/.shiftsweep-env
  - grep -q shiftsweep-env ~/.bashrc || echo '. ~/.shiftsweep-env' >> ~/.bashrc
  - chmod 600 ~/.ray/auth_token
  - test -x ~/.local/bin/uv || curl -LsSf https://astral.sh/uv/install.sh | sh
  - test -d ~/shiftsweep-venv || ~/.local/bin/uv venv --python 3.11.7 ~/shiftsweep-venv
  - >-
    ~/.local/bin/uv pip install --python ~/shiftsweep-venv/bin/python
    'ray[default,tune]==2.61.0' torch==2.14.1 torchvision==0.29.1
    numba==0.68.1 numpy==2.4.6 optuna==5.1.0 pandas==3.1.2 pyarrow==27.0.0 safetensors==0.8.0 scikit-learn==1.9.1
    click cloudpickle filelock fsspec jinja2 matplotlib nbformat pillow psutil pydantic python-calamine requests rich
    huggingface-hub noto-cjk-sans-otc nvidia-ml-py plotly scipy starlette threadpoolctl timm uvicorn
    beautifulsoup4 cmaes markupsafe pyreadstat ruamel.yaml tenacity

# Under the newer autoscaler, workers of a fixed list never join.
# To train on the head too, drop --num-cpus=0 and --num-gpus=0.
head_start_ray_commands:
  - . ~/.shiftsweep-env; ray stop
  - >-
    . ~/.shiftsweep-env; RAY_enable_autoscaler_v2=0
    ray start --head --port=6379 --num-cpus=0 --num-gpus=0 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - . ~/.shiftsweep-env; ray stop
  - . ~/.shiftsweep-env; ray start --address=$RAY_HEAD_IP:6379
