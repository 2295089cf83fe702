# The configuration of the worker in docker-compose.yml. To change it, edit a copy and set DECANT_WORKER_CONFIG to its path.

# The API needs no TLS here: it listens on the container's address, and Compose publishes it on loopback only.
api: {plaintext: true}
