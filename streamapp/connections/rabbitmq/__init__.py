"""RabbitMQ: a connection (`link`), its socket (`wire`), and a queue (`topology`, `review`)."""
