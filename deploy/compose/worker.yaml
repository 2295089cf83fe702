# The configuration of the worker in docker-compose.yml. To add to it, name a copy in DECANT_WORKER_CONFIG.

# The API listens on the container's address, and is published on loopback only.
api: {plaintext: true}
