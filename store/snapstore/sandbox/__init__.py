"""Runs commands in isolation: policies, providers, processes, the network proxy and guests."""
