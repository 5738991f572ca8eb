"""`mlflow server` with a password, after making its bucket. Arguments are passed on."""

import os
import sys
import tempfile
from pathlib import Path

import boto3

bucket, s3 = os.environ["MLFLOW_ARTIFACTS_DESTINATION"].split("/")[2], boto3.client("s3")
if bucket not in [each["Name"] for each in s3.list_buckets()["Buckets"]]:
    s3.create_bucket(Bucket=bucket)

# MLflow takes the accounts' database from a file alone.
accounts = Path(tempfile.mkdtemp(), "auth.ini")
accounts.write_text(
    f"""[mlflow]
default_permission = NO_PERMISSIONS
database_uri = {os.environ["MLFLOW_BACKEND_STORE_URI"]}
admin_username = admin
auth_cache_ttl_seconds = 60
"""
)
os.environ.update(
    MLFLOW_AUTH_CONFIG_PATH=str(accounts), MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false", MLFLOW_MODEL_CATALOG_URI=""
)
command = [sys.executable, "-m", "mlflow", "server", "--app-name", "basic-auth", "--workers", "1", *sys.argv[1:]]
os.execv(sys.executable, command)
