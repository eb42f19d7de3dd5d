# Tests of the verbs layer and transport.
