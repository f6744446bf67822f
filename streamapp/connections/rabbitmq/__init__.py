"""RabbitMQ: a connection (`link`), its socket (`wire`), and a pipeline's queue (`topology`)."""
