"""From other controllers' jobs and Kueue's queues to Sliceway's, saying what could not be carried over."""
