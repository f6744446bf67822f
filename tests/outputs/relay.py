"""A pipeline that passes each message to an exchange, and to the pipeline `other`."""

from streamapp import Kafka, Pipeline, PipelineSettings, Rabbit


class Settings(PipelineSettings):
    to: str


def build(settings):
    outputs = [Rabbit(settings.to), Kafka.pipeline("other")]
    relay = Pipeline("relay", needs=outputs)

    @relay.handler
    async def pass_on(message):
        for output in outputs:
            await output.send(message.body)

    return relay
