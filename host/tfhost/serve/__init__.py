"""`tfhost serve`: TensorFlow Serving's APIs, on aiohttp and grpcio.

One event loop owns the server's state, so there are no locks. Loads and runs happen on threads.
"""

import logging

log = logging.getLogger(__name__)
