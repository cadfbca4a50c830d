"""Starting, stopping and inspecting the processes of the worker."""
