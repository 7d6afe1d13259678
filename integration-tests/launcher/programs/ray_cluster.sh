# Starts a Ray head and two workers of two chips each, then runs its arguments as a submitted job would be run.
set -e
export RAY_USAGE_STATS_ENABLED=0 RAY_DISABLE_IMPORT_WARNING=1 TPU_NAME=slice TPU_ACCELERATOR_TYPE=v5litepod-4
export RAY_AUTH_TOKEN=of-this-test
start() { ray start --node-ip-address=127.0.0.1 --num-cpus=1 --object-store-memory=100000000 "$@" >/dev/null; }
start --head --include-dashboard=false --resources='{"TPU": 0}'
for host in 0 1; do
  TPU_WORKER_HOSTNAMES=localhost,localhost TPU_WORKER_ID=$host start --address=127.0.0.1:6379 \
    --resources="{\"TPU\": 2, \"host$host\": 1}"
done
export RAY_ADDRESS=127.0.0.1:6379 RAY_JOB_CONFIG_JSON_ENV_VAR='{"runtime_env": {"env_vars": {"FROM_JOB": "1"}}}'
exec "$@"
