"""A pipeline that drops repeated and unreadable sales, and passes the rest on."""

from streamapp import Kafka, Message, Pipeline, PipelineSettings


class Settings(PipelineSettings):
    clean_topic: str = "shop.clean-sales"


def build(settings: Settings) -> Pipeline:
    clean = Kafka(settings.clean_topic)
    sales = Pipeline(
        "sales",
        identity=lambda message: message.json["id"],
        order_key=lambda message: message.json["customer"],
        decode=lambda message: int(message.json["cents"]),
        needs=[clean],
    )

    @sales.handler
    async def pass_on(message: Message) -> None:
        # The customer as the key keeps each total on one partition of the Faust table.
        sale = {"id": message.json["id"], "cents": message.value}
        await clean.send(sale, key=message.json["customer"])

    return sales
