"""In-memory checkpoints, as the agent sees them: it keeps, lists, serves and fetches what workers save.

    tier.py           follows the coordinator's orders, and answers requests
    store.py          what this agent holds: its worker's slots, and other ranks' local state
    server.py         serves its job's requests, which arrive on the agent's port
    fetch.py          copies a peer's slots while the worker starts
    orbax_folder.py   prepares the folder in which Orbax's own local managers save

`sliceway.worker.helper.memory` has the formats and the protocol.
"""

from sliceway.worker.agent.memory.tier import MemoryTier

__all__ = ["MemoryTier"]
