"""The commands of daily use. `commands` declares them; each of the others does the work of one or two."""
