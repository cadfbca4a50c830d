"""From Kueue's queues to Sliceway's. Its objects refer to each other, so a file is converted as a whole."""
