"""A pipeline that posts each message to the service at ``SERVICE_URL``."""

import os

from streamapp import Http, Pipeline

service = Http(os.environ["SERVICE_URL"], check="/health", name="service")
forwarding = Pipeline("forwarding", needs=[service])


@forwarding.handler
async def forward(message):
    await service.post("/things", content=message.body)
