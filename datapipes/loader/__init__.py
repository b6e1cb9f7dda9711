"""The engine that runs epochs, and its adapters: the sink, `Loader` and `ReadingService`."""
