# For `ray job submit --working-dir . --runtime-env deploy/runtime-env.yaml -- crossteach …`, from a checkout.
# Put no credential here: Ray logs this file and shows it in its dashboard. Those belong in the nodes' environment.
env_vars:
  PYTHONPATH: "platform:trainers" # run the submitted code, and not the installed copy
  RAY_JOB_STOP_WAIT_TIME_S: "120" # `ray job stop` leaves time for a checkpoint
excludes: [".git", ".venv", ".tools", "runs", "docs"]
