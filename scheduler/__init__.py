"""The core: takes events and the time, and returns actions. Pure; see README.md beside this file."""
