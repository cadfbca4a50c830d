"""The main job, end to end, on a throw-away dev cluster."""
