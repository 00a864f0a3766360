# A managed job that resumes where it was, however often its machine is lost:
#   cd examples/checkpoints && skyfleet jobs launch task.yaml --env CHECKPOINTS=/a/folder/that/outlives/the/node
name: resumable
workdir: .
envs:
  CHECKPOINTS:
  STEPS: 300
resources:
  job_recovery: FAILOVER
# SKYPILOT_TASK_ID is the same in every attempt of this job, and differs from every other job's.
run: python3 train.py "$CHECKPOINTS/$SKYPILOT_TASK_ID" --steps "$STEPS"
