"""A read-only view of a cluster through the user's own client, for the commands and the dashboard."""
