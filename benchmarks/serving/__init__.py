"""A real LLM server answers a burst of requests while training yields its chips."""
