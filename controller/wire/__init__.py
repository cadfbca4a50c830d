"""A gRPC server for very many quiet streams, each on a TLS connection of its own.

grpcio's server holds over 80 kB for such a stream, and asyncio's TLS transport a 256 kB buffer. This one
joins the `ssl` module's sockets to the `h2` library and holds about 40 kB, with no task per stream. It serves
one method, streaming both ways, without compression or deadlines.
"""
