"""A read-only view of a cluster through the user's own client, and the live page that shows it."""
