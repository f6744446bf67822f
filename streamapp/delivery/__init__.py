"""The delivery engine. It knows neither Faust nor any server: `batch` is the place to start."""
