"""A second pipeline, which has nothing to do with the desk."""

from streamapp import Pipeline

bystander = Pipeline("bystander")


@bystander.handler
async def ignore(message):
    pass
