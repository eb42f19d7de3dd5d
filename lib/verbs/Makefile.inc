# The verbs layer, the transport built on it, and the topology that places it.
