"""Callbacks for training frameworks. Each module imports its framework, so it is loaded only when named."""
