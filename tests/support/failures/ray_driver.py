"""A Ray driver whose task raises."""

import ray


@ray.remote
def tokenize():
    raise ValueError("the loss is nan")


ray.get(tokenize.remote())
