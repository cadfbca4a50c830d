"""What training programs import. It runs on Python 3.10 with the standard library alone."""
