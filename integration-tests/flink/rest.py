"""What Flink itself says, to check Gantry's account against."""

import contextlib
import json
import urllib.request

from support.server import wait_for

MASTER = "127.0.0.1:8081"
SLOTS = 2


def get(path, method="GET", master=MASTER):
    request = urllib.request.Request(f"http://{master}/{path}", method=method)
    with urllib.request.urlopen(request, timeout=30) as answer:
        return json.load(answer)


def jobs_for(job_id):
    return [job for job in get("jobs/overview")["jobs"] if job["name"].endswith(job_id)]


def about(job_id, path=""):
    (job,) = wait_for(lambda: jobs_for(job_id), pause=0.2)
    return get(f"jobs/{job['jid']}/{path}")


def wait_for_free_slots(master=MASTER):
    def are_free():
        with contextlib.suppress(OSError):
            return get("overview", master=master)["slots-available"] == SLOTS

    wait_for(are_free, pause=0.2)


def cancel_all():
    for job in get("jobs/overview")["jobs"]:
        if job["end-time"] < 0:
            get(f"jobs/{job['jid']}?mode=cancel", "PATCH")
