#!/bin/sh
# Writes new credentials for compose.yaml to deploy/.env, unless it exists.
set -euC
umask 077
for name in RAY_AUTH_TOKEN S3_SECRET MLFLOW_PASSWORD MLFLOW_SECRET POSTGRES_PASSWORD; do
  echo "$name=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')"
done > "$(dirname "$0")/.env"
