"""Protocols, counts, metrics, signatures and significance."""
