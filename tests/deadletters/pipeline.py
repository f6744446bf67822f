"""A pipeline that needs no server. Each effect is a line in the file `effects`.

A body is one job, or several with `|` between them. A job may have "bad" (fails for good),
"conflict" (fails unless forced) or "once" (fails until it is redriven).
"""

from streamapp import PermanentError, Pipeline

jobs = Pipeline(
    "jobs",
    identity=lambda message: (message.json["id"],),
    split=lambda body: body.split(b"|"),
)


@jobs.handler
async def work(message):
    job = message.json
    if job.get("bad"):
        raise PermanentError("Traceback (most recent call last): " + "frame " * 100_000)
    if job.get("conflict") and not message.force:
        raise PermanentError("another job has this id", kind="conflict")
    if job.get("once") and not message.redrive:
        raise PermanentError("not yet")
    with open("effects", "a") as effects:
        effects.write(f"{job['id']}\n")
    return f"effect {job['id']}"
