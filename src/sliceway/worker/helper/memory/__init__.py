"""In-memory checkpoints, as the training process sees them.

    api.py            `resume` and `save_in_memory`
    save.py           copies a state into a slot, in the background and at a safe pace
    restore.py        finds each shard, in this worker's slots or at a peer, and checks it
    trees.py          walks a state; `leaves.py`, `jax_arrays.py` and `torch_tensors.py` handle its arrays
    local_state.py    a rank's own RNG and iterator state
    worker_process.py this process's place in its worker, and its line to the agent

The agent uses these four as well:

    manifest.py       describes what a slot holds
    slots.py          the files in the RAM volume
    wire.py           the protocol that agents and workers speak to an agent
    settings.py       what the agent tells its worker about the attempt
"""
