"""How an agent reaches the coordinator: directly, or through the relay of its group of hosts."""
