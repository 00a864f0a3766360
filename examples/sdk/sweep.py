"""Runs a job for each learning rate on one cluster. Only the import differs from a SkyPilot script."""

import skyfleet as sky

CLUSTER = "sweep"

cluster = sky.Task(setup="echo 'installing'").set_resources(sky.Resources(infra="local"))
sky.stream_and_get(sky.launch(cluster, cluster_name=CLUSTER, idle_minutes_to_autostop=10, down=True))

try:
    requests = [
        sky.exec(sky.Task(name=f"lr-{rate}", run='echo "training with lr=$LR"', envs={"LR": rate}), CLUSTER)
        for rate in (0.1, 0.01, 0.001)
    ]
    for request in requests:
        job_id, _ = sky.get(request)
        sky.tail_logs(CLUSTER, job_id, follow=True)
    for job in sky.get(sky.queue(CLUSTER)):
        print(job["job_id"], job["job_name"], job["status"])
finally:
    sky.get(sky.down(CLUSTER))
