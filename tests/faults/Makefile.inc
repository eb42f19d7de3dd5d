# Tests of failures, with ranks as processes.
