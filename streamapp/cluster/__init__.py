"""The workers as a whole, as seen through Kafka: who is alive, what is paused, and the lag."""
