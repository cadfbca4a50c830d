"""A small transformer language model, as plain functions of a dictionary of arrays."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from sliceway.demo.data import VOCABULARY

CONTEXT = 16
HEADS = 4

Parameters = dict[str, jax.Array]


def parameter_shapes(width: int, layers: int) -> dict[str, tuple[int, ...]]:
    return {
        "token": (VOCABULARY, width),
        "position": (CONTEXT, width),
        "query_key_value": (layers, width, 3 * width),
        "attention_out": (layers, width, width),
        "expand": (layers, width, 4 * width),
        "contract": (layers, 4 * width, width),
    }


def initial_parameters(width: int, layers: int) -> dict[str, NDArray[np.float32]]:
    """Drawn with NumPy: the same on every host and every mesh, with nothing to compile."""
    random = np.random.default_rng(0)
    shapes = parameter_shapes(width, layers)
    return {name: 0.02 * random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def normalize(x: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-6)


def attend(query_key_value: jax.Array) -> jax.Array:
    batch, length, _ = query_key_value.shape
    query, key, value = jnp.split(query_key_value.reshape(batch, length, HEADS, -1), 3, axis=-1)
    scores = jnp.einsum("bqhd,bkhd->bhqk", query, key) * query.shape[-1] ** -0.5
    weights = jax.nn.softmax(jnp.where(np.tri(length, dtype=bool), scores, -1e9))
    return jnp.einsum("bhqk,bkhd->bqhd", weights, value).reshape(batch, length, -1)


def next_token_loss(parameters: Parameters, passages: jax.Array) -> jax.Array:
    """The mean cross-entropy of predicting each token from those before it."""
    tokens = jax.nn.one_hot(passages, VOCABULARY)
    x = tokens[:, :-1] @ parameters["token"] + parameters["position"]
    for layer in range(len(parameters["expand"])):
        x += attend(normalize(x) @ parameters["query_key_value"][layer]) @ parameters["attention_out"][layer]
        x += jax.nn.relu(normalize(x) @ parameters["expand"][layer]) @ parameters["contract"][layer]
    log_probabilities = jax.nn.log_softmax(normalize(x) @ parameters["token"].T)
    return -jnp.sum(log_probabilities * tokens[:, 1:], axis=-1).mean()
