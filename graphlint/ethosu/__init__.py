"""Ethos-U command streams: decoding them, checking them and running them."""
